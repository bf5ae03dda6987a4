"""All that the layers above may ask of a place that holds files."""

from contextlib import AbstractContextManager
from typing import Literal, Protocol, TypeAlias

from shardcheck.contract.files import Stamp

Kind: TypeAlias = Literal["file", "folder", "other", "missing"]


class Reader(Protocol):
    """One thread's open file. A read gives every byte that was asked for, or raises `Refusal`."""

    def read(self, start: int, length: int) -> bytes: ...

    def read_into(self, start: int, buffer: memoryview) -> None: ...

    def read_runs(self, starts: list[int], length: int, buffer: memoryview) -> None:
        """Many short reads, laid side by side."""


class Location(Protocol):
    """A file or folder. Its `str` goes into messages, so it holds no secret. Links are followed."""

    @property
    def is_remote(self) -> bool:
        """Whether each read is a round trip."""

    @property
    def name(self) -> str: ...

    @property
    def parent(self) -> "Location": ...

    def __truediv__(self, name: str) -> "Location": ...

    def kind(self) -> Kind: ...

    def is_link(self) -> bool: ...

    def real(self) -> str:
        """The same for all locations that lead to one place."""

    def names(self) -> list[str]:
        """Of what a folder holds, sorted."""

    def stamp(self) -> Stamp:
        """Raises `Refusal` unless it is a regular file."""

    def opened(self, stamp: Stamp) -> AbstractContextManager[Reader]:
        """Raises `Refusal` if the file no longer has this stamp, where that is cheap to see."""

    def check_unchanged(self, stamp: Stamp) -> None: ...
