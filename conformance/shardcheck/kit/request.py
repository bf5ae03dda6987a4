"""The request that a Python implementation gets."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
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
from shardcheck.kit import answers, hf
from shardcheck.kit.flaws import Sight
from shardcheck.kit.layouts import MeshLayout
from shardcheck.kit.source import Source, read_source

if TYPE_CHECKING:
    import torch

T = TypeVar("T")
Location = str | os.PathLike[str]
Produced = Location | Mapping[str, Any]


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

    @cached_property
    def source_layout(self) -> MeshLayout:
        return self._layout("source_layout")

    @cached_property
    def target_layout(self) -> MeshLayout:
        return self._layout("target_layout")

    def load(self, fragment: Fragment) -> "torch.Tensor":
        """The stored tensor, padding included. Verifies nothing."""
        if fragment.payload_file not in self._payloads:
            self._payloads[fragment.payload_file] = self._read(fragment.payload_file)
        payload = self._payloads[fragment.payload_file].get(fragment.payload_key)
        if payload is None:
            raise Unsupported("request.load: a payload is not in its file")
        return to_torch(payload)

    def state_dict(self, rank: int, *, padding: bool = False) -> dict[str, "torch.Tensor"]:
        """What one source rank holds, by logical_tensor_id. With `padding`, a flat buffer is one entry."""
        return self._in_memory.state_dict(rank, padding)

    def write_dcp(self, folder: Location | None = None) -> Path:
        """The source as a torch.distributed.checkpoint folder."""
        from shardcheck.kit.dcp import write_dcp

        path = Path(folder or self.output / "source-dcp")
        write_dcp(self.read_source({"files", "file_list"}), path)
        return path

    def write_hf(self, folder: Location | None = None) -> Path:
        """A source of whole tensors as a Hugging Face folder."""
        path = Path(folder or self.output / "source-hf")
        hf.write_hf(self.read_source({"files", "file_list"}), path)
        return path

    def write_ranks(
        self,
        name: str = "rank_{rank}.pt",
        folder: Location | None = None,
        *,
        dtensors: bool = False,
        padding: bool = False,
        wrap: Callable[[int, dict[str, Any]], object] | None = None,
    ) -> Path:
        """The source as a folder with one `torch.save` file for each rank.

        `name` may use {rank}, {world_size} and the mesh's axes. `wrap(rank, state_dict)` gives what to save.
        """
        from shardcheck.kit.rank_files import write_ranks

        path, source = Path(folder or self.output / "source-ranks"), self.read_source({"files", "replicas"})
        paths = {rank: path / self._rank_file(name, rank, source) for rank in range(source.world_size)}
        write_ranks(source, paths, dtensors, padding, wrap)
        return path

    def write_zero(self, folder: Location | None = None) -> Path:
        """The source as a DeepSpeed ZeRO 2 or 3 folder."""
        from shardcheck.kit.zero import write_zero

        path = Path(folder or self.output / "source-zero")
        write_zero(self, path)
        return path

    def read_source(self, sees: Collection[Sight] = ()) -> Source:
        """For writing any other format. `sees` says what the library is given: see `kit.source`."""
        return read_source(self, sees)

    def answer(
        self, produced: Produced | Sequence[Produced] | Mapping[int, Produced], *, padding: bool = False
    ) -> dict[str, Any]:
        """The targets, from whole tensors or from a list of what each target rank holds.

        Each is a dict of tensors, or a path for `read_output`. With `padding`, ranks hold their own padding.
        """
        if isinstance(produced, str | os.PathLike) or _has_names(produced):
            if padding:
                raise ValueError("whole tensors have no padding: give a list with one item for each rank")
            kept = () if self.statements else {fragment.logical_tensor_id for fragment in self.fragments}
            return answers.from_whole(self.targets, _tensors(produced), kept)
        ranks: Any = produced.items() if isinstance(produced, Mapping) else enumerate(produced)
        layout = self.target_layout if "target_layout" in self.document else None
        return answers.from_ranks(self.targets, {r: _tensors(held) for r, held in ranks}, layout, padding)

    def __getattr__(self, name: str) -> Any:
        """The fields of other operations, as JSON data."""
        document = self.__dict__.get("document")
        if isinstance(document, dict) and name in document:
            return document[name]
        raise AttributeError(f"the request has no field {name!r}")

    @cached_property
    def _payloads(self) -> dict[str, dict[str, Array]]:
        return {}

    @cached_property
    def _in_memory(self) -> Source:
        return self.read_source({"replicas"})

    def _layout(self, name: str) -> MeshLayout:
        if self._field(name, Any) is None:  # type: ignore[arg-type]
            raise Unsupported(f"the request has boxes but no {name}")
        return self._field(name, MeshLayout)

    def _rank_file(self, name: str, rank: int, source: Source) -> str:
        places = self.source_layout.coordinates(rank) if "source_layout" in self.document else {}
        try:
            return name.format_map({**places, "rank": rank, "world_size": source.world_size})
        except KeyError as error:
            raise Unsupported(f"the source's mesh has no axis {error}") from error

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


def _has_names(produced: object) -> bool:
    return isinstance(produced, Mapping) and all(isinstance(key, str) for key in produced)


def _tensors(produced: Any) -> Mapping[str, Any]:
    if isinstance(produced, Mapping):
        return produced
    from shardcheck.kit.outputs import read_output

    return read_output(produced)
