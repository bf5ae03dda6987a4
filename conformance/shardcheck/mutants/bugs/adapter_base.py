"""The reference's adapter code with one function replaced, for the length of one call."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar
from unittest import mock

from shardcheck.kit.request import Request
from shardcheck.reference import adapters


def _left_out(*arguments: object) -> None:
    return None


class Mistaken:
    # A function in shardcheck.reference.adapters, such as "lora.check_rank". Without one, nothing is wrong.
    place: ClassVar[str | None] = None
    # Called instead, with the right function and then its arguments. By default, a check is left out.
    mistake: ClassVar[Callable[..., Any]] = staticmethod(_left_out)

    @contextmanager
    def mistaken(self) -> Iterator[None]:
        if self.place is None:
            yield
            return
        target, mistake = f"{adapters.__name__}.{self.place}", type(self).mistake
        right = pkgutil.resolve_name(target)
        with mock.patch(target, lambda *arguments, **options: mistake(right, *arguments, **options)):
            yield


class Loader(Mistaken):
    def load_adapter(self, request: Request) -> Any:
        with self.mistaken():
            return adapters.answer_load_adapter(request)


class Merger(Mistaken):
    def merge_adapter(self, request: Request) -> Any:
        with self.mistaken():
            return adapters.merge_adapter(request)


class Converter(Mistaken):
    def convert_adapter(self, request: Request) -> Any:
        with self.mistaken():
            return adapters.answer_convert_adapter(request)
