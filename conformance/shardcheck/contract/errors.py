"""The ways to not give an answer."""

from collections.abc import Iterator
from contextlib import contextmanager


class Refusal(Exception):
    """The input is invalid. `code` is one of the specification's refusal codes, if known."""

    def __init__(self, message: str = "", code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code


class Unsupported(Exception):
    """The implementation cannot express this request, and says nothing about its validity."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class InputError(Exception):
    """A user gave shardcheck itself a bad file or option. The message names it and the cause."""


class BadOutput(Exception):
    """What a converter wrote cannot be read. That is its fault, so neither a refusal nor unsupported."""


@contextmanager
def refusing(*exceptions: type[BaseException], code: str | None = None) -> Iterator[None]:
    """Turn the given exceptions into a `Refusal`. Put it around the library's call alone."""
    try:
        yield
    except (Refusal, Unsupported):
        raise
    except exceptions as error:
        raise Refusal(f"{type(error).__name__}: {error}", code=code) from error
