"""The request that a Python implementation gets."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from shardcheck.contract import tensorfile
from shardcheck.contract.arrays import to_torch
from shardcheck.contract.dtypes import Array
from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.contract.fragments import FileEntry, Fragment, Target, parse
from shardcheck.contract.operations import RawRequest

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


@dataclass(frozen=True)
class Request(RawRequest):
    """`root` is the input folder and `document` the raw request.

    Each field is parsed on first use. One that cannot be raises `Unsupported`, never `Refusal`.
    """

    # An empty folder for answers that are files, and for scratch work. Ranks share it.
    output: Path = Path()
    # This process's place, in a distributed implementation.
    rank: int = 0
    world_size: int = 1

    @cached_property
    def operation(self) -> str:
        return self._field("operation", str)

    @cached_property
    def version(self) -> int:
        return self._field("version", int, 1)

    @cached_property
    def files(self) -> tuple[FileEntry, ...]:
        return self._field("files", tuple[FileEntry, ...])

    @cached_property
    def fragments(self) -> tuple[Fragment, ...]:
        return self._field("fragments", tuple[Fragment, ...])

    @cached_property
    def targets(self) -> tuple[Target, ...]:
        return self._field("targets", tuple[Target, ...])

    @cached_property
    def statements(self) -> tuple[str, ...]:
        return self._field("statements", tuple[str, ...])

    @cached_property
    def reverse(self) -> bool:
        return self._field("reverse", bool, False)

    def load(self, fragment: Fragment) -> "torch.Tensor":
        """The stored tensor, padding included. Verifies nothing."""
        if fragment.payload_file not in self._payloads:
            self._payloads[fragment.payload_file] = self._read(fragment.payload_file)
        payload = self._payloads[fragment.payload_file].get(fragment.payload_key)
        if payload is None:
            raise Unsupported("request.load: a payload is not in its file")
        return to_torch(payload)

    def __getattr__(self, name: str) -> Any:
        """The fields of other operations, as JSON data."""
        document = self.__dict__.get("document")
        if isinstance(document, dict) and name in document:
            return document[name]
        raise AttributeError(f"the request has no field {name!r}")

    @cached_property
    def _payloads(self) -> dict[str, dict[str, Array]]:
        return {}

    def _read(self, name: str) -> dict[str, Array]:
        # Opening a FIFO would hang, and the implementation would get the blame.
        if not (self.root / name).is_file():
            raise Unsupported("request.load: a payload file is missing or is not a file")
        try:
            return tensorfile.decode((self.root / name).read_bytes())
        except (Refusal, OSError) as error:
            raise Unsupported("request.load: a payload file cannot be read") from error

    def _field(self, name: str, kind: type[T], default: object = None) -> T:
        try:
            return parse(parse(self.document, dict[str, Any]).get(name, default), kind)
        except Refusal as refusal:
            raise Unsupported(f"request.{name} cannot be parsed") from refusal
