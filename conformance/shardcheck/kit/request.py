"""The request that a Python implementation gets."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.kit import answers, hf
from shardcheck.kit.fields import Fields
from shardcheck.kit.flaws import Sight
from shardcheck.kit.source import Source, read_source
from shardcheck.layouts.fragments import Fragment
from shardcheck.layouts.meshes import Held, MeshLayout
from shardcheck.tensors import tensorfile
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.dtypes import Array

if TYPE_CHECKING:
    import torch

Location = str | os.PathLike[str]
Produced = Location | Mapping[str, Any]


@dataclass(frozen=True)
class Request(Fields):
    """`root` is the input folder and `document` the raw request.

    A helper that cannot do its job, or whose result would hide the input's defect, raises `Unsupported`.
    """

    # An empty folder for answers that are files, and for scratch work. Ranks share it.
    output: Path = Path()
    # This process's place, in a distributed implementation.
    rank: int = 0
    world_size: int = 1
    # There `root` has only this rank's files, but a defect can only be recognised in all of them.
    whole_root: Path | None = field(default=None, repr=False)

    def load(self, fragment: Fragment) -> "torch.Tensor":
        """The stored tensor, padding included. Verifies nothing."""
        if isinstance(fragment, str):
            raise TypeError(f"load() takes one of request.fragments, not the name {fragment!r}")
        if fragment.payload_file not in self._payloads:
            self._payloads[fragment.payload_file] = self._read(fragment.payload_file)
        payload = self._payloads[fragment.payload_file].get(fragment.payload_key)
        if payload is None:
            raise Unsupported("request.load: a payload is not in its file")
        return to_torch(payload)

    def state_dict(self, rank: int, *, padding: bool = False) -> dict[str, "torch.Tensor"]:
        """What one source rank holds, by name. With `padding`, a flat buffer is one entry."""
        # The target may have more ranks than the source.
        if self._in_memory.world_size <= rank < self.world_size:
            return {}
        return self._in_memory.state_dict(rank, padding)

    def write_dcp(self, folder: Location | None = None) -> Path:
        """The source as a torch.distributed.checkpoint folder."""
        from shardcheck.kit.dcp import write_dcp

        path = self._folder(folder, "source-dcp")
        write_dcp(self.read_source({"files", "file_list"}), path)
        return path

    def write_hf(self, folder: Location | None = None) -> Path:
        """A source of whole tensors as a Hugging Face folder."""
        path = self._folder(folder, "source-hf")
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

        path, source = self._folder(folder, "source-ranks"), self.read_source({"files", "replicas"})
        paths = {rank: path / self._rank_file(name, rank, source) for rank in range(source.world_size)}
        write_ranks(source, paths, dtensors, padding, wrap)
        return path

    def write_zero(self, folder: Location | None = None) -> Path:
        """The source as a DeepSpeed ZeRO 2 or 3 folder."""
        from shardcheck.kit.zero import write_zero

        path = self._folder(folder, "source-zero")
        write_zero(self.read_source({"files"}), path)
        return path

    def read_source(self, sees: Collection[Sight] | Sight = ()) -> Source:
        """For writing any other format. `sees` says what the library is given: see `kit.source`."""
        whole = replace(self, root=self.whole_root or self.root)
        return read_source(whole, [sees] if isinstance(sees, str) else sees)

    def answer(
        self, produced: Produced | Sequence[Produced] | Mapping[int, Produced], *, padding: bool = False
    ) -> dict[str, Any]:
        """The targets, from whole tensors or from a list of what each target rank holds.

        Each is a dict of tensors, or a path for `read_output`. With `padding`, ranks hold their own padding.
        """
        if isinstance(produced, str | os.PathLike) or _has_names(produced):
            if padding:
                raise ValueError("whole tensors have no padding: give a list with one item for each rank")
            return answers.from_whole(self.targets, _tensors(produced), self._names_after_steps())
        if not isinstance(produced, Iterable) or hasattr(produced, "shape"):
            wanted = "a dict of tensors by name, a path, or a list of those"
            raise TypeError(f"answer() takes {wanted}, not {type(produced).__name__}")
        ranks: Any = produced.items() if isinstance(produced, Mapping) else enumerate(produced)
        layout = self._optional("target_layout", MeshLayout)
        held = self._field("target_held", dict[str, Held], {})
        return answers.from_ranks(
            self.targets, {r: _tensors(state) for r, state in ranks}, layout, held, padding
        )

    @cached_property
    def _payloads(self) -> dict[str, dict[str, Array]]:
        return {}

    @cached_property
    def _in_memory(self) -> Source:
        return self.read_source({"replicas"})

    def _folder(self, given: Location | None, name: str) -> Path:
        """Ranks share `output`, and must not write over each other."""
        return Path(given or self.output / (f"{name}-{self.rank}" if self.rank else name))

    def _names_after_steps(self) -> set[str]:
        names = {fragment.logical_tensor_id for fragment in self.fragments}
        for step in self.steps:
            names = names - {*step.inputs} | {*step.outputs}
        return names | {key for rule in self.companions for name in names if (key := rule.key(name))}

    def _rank_file(self, name: str, rank: int, source: Source) -> str:
        layout = self._optional("source_layout", MeshLayout)
        places = layout.coordinates(rank) if layout and rank < layout.world_size else {}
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


def _has_names(produced: object) -> bool:
    return isinstance(produced, Mapping) and all(isinstance(key, str) for key in produced)


def _tensors(produced: Any) -> Mapping[str, Any]:
    if isinstance(produced, Mapping):
        return produced
    from shardcheck.kit.outputs import read_output

    return read_output(produced)
