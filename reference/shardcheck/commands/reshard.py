"""Rewriting a checkpoint in another layout or format."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardcheck.checkpoints.engine.arrangement import arrange
from shardcheck.checkpoints.engine.folder_plan import FilePlan, FolderPlan, Ties, Written
from shardcheck.checkpoints.engine.labels import ties_of
from shardcheck.checkpoints.engine.ranks import RankGroup
from shardcheck.checkpoints.engine.streaming import stream
from shardcheck.checkpoints.engine.verification import verified
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.storage import staging
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.layouts.layout import Layout
from shardcheck.opening.formats import collector_paused
from shardcheck.systems.dcp import writer as dcp
from shardcheck.systems.hf import writer as hf
from shardcheck.systems.native import writer as native

# Each says where every byte of its format is to lie. The engine fills the files.
WRITERS = {"shardcheck": native.lay_out, "dcp": dcp.lay_out, "hf": hf.lay_out}


@dataclass(frozen=True)
class Reshard:
    """Planned in full, from metadata alone."""

    checkpoint: Checkpoint
    format: str
    folder: FolderPlan
    # Its own keys of the summary.
    facts: Mapping[str, Any]
    # The last work that needs the source's bytes. It gives the ties that the index is to record.
    finish: Callable[[Workers], Ties]

    def summary(self) -> dict[str, Any]:
        """The part of schemas/reshard-summary.schema.json that the plan decides."""
        return {
            "source_format": self.checkpoint.format,
            "format": self.format,
            **self.facts,
            "fragments": sum(len(file.jobs) for file in self.folder.files),
            "files": [{"name": file.name, "size": file.size} for file in self.folder.files],
            "index_files": self.folder.index_names,
            "left_behind": self.folder.left_behind,
        }


def plan_reshard(
    checkpoint: Checkpoint,
    layout: Layout,
    to: str = "shardcheck",
    statements: Sequence[str] = (),
    reverse: bool = False,
    companions: Sequence[CompanionRule] = (),
    selection: Selection | None = None,
) -> Reshard:
    if to == "hf" and (layout.world_size > 1 or layout.box):
        # Not even the fused macros may see its ranks: they would interleave what is then stored whole.
        warnings.warn(f"{layout.origin}: hf stores tensors whole, so its cuts are not used", stacklevel=1)
        layout = Layout()
    selection = selection or Selection()
    with collector_paused():
        # Statements may read what is not wanted in the end.
        view = selection.view(checkpoint, bool if statements or companions else selection.keeps)
        former = selection.former_names(checkpoint.tensors)
        arrangement = arrange(
            view, layout, statements, reverse, companions, lambda name: selection.keeps(former(name))
        )
        folder = WRITERS[to](arrangement, view.extras)
    selection.check_used()
    used = {origin.logical_tensor_id for origins in arrangement.origins.values() for origin in origins}
    unused = [f"the tensor {name!r}" for name in checkpoint.tensors if name not in used]
    folder.left_behind = [*unused, *folder.left_behind, *view.extras.left_behind]
    facts = {
        "tensors": len(arrangement.tensors),
        **({"degrees": arrangement.degrees} if arrangement.degrees else {}),
    }

    def ties(workers: Workers) -> Ties:
        return ties_of(arrangement, bool(statements), workers) if to == "shardcheck" else {}

    return Reshard(checkpoint, to, folder, facts, ties)


def write(plan: Reshard, destination: Path, workers: Workers | None = None, sync: bool = True) -> None:
    """The destination appears only once it is whole and the source has passed every check."""
    workers = workers or Workers()
    ranks, files = workers.ranks, plan.folder.files
    owners = ranks.deal([file.size for file in files])
    mine = [file for file, owner in zip(files, owners, strict=True) if owner == ranks.rank]
    reads = ((job.output, owner) for file, owner in zip(files, owners, strict=True) for job in file.jobs)
    ranks.first(lambda: staging.check_destination(destination, plan.checkpoint.source.path))
    with _staged(destination, ranks) as hidden:
        with staging.writing(destination):
            with verified(plan.checkpoint, workers, reads):
                shares = ranks.each(lambda: _write_files(plan.folder, mine, hidden, workers, sync))
                ties = plan.finish(workers)
            written = {name: facts for share in shares for name, facts in share.items()}
            ranks.first(lambda: _write_indexes(plan.folder, written, ties, hidden, sync))
        ranks.first(lambda: staging.publish(hidden, destination, sync))


@contextmanager
def _staged(destination: Path, ranks: RankGroup) -> Iterator[Path]:
    """After a failure, neither the hidden folder nor the parents that were made for it are left."""
    # Every rank knows the names before anything is made, so that any survivor can clear up.
    made, hidden = ranks.first(
        lambda: (staging.missing_parents(destination), staging.hidden_beside(destination))
    )

    def clear_up() -> None:
        staging.discard(hidden)
        staging.remove_empty(made)

    try:
        try:
            ranks.first(lambda: staging.begin(hidden, destination))
            yield hidden
        except Exception:
            clear_up()
            raise
    except (SystemExit, KeyboardInterrupt):
        # A request to stop may also cut the clearing up short: torchrun sends one when a rank dies.
        clear_up()
        raise


def _write_files(
    folder: FolderPlan, files: list[FilePlan], root: Path, workers: Workers, sync: bool
) -> dict[str, Written]:
    advance = workers.progress("Writing", sum(file.size for file in files))
    for file in files:
        path = root / file.name
        staging.create(path, file.size)
        _put(file, path, 0, file.head)
        for job in file.jobs:
            job.path = path
    groups = ([job for job in group if job.path] for group in folder.groups)
    stream(filter(None, groups), advance)
    for file in files:
        _finish(file, root / file.name)
        advance(file.size - sum(job.nbytes for job in file.jobs))
    if sync:
        advance = workers.progress("Flushing to the disk", sum(file.size for file in files))
        for file in files:
            staging.flush(root / file.name)
            advance(file.size)
    return {
        file.name: Written(
            file.hash.value if file.hash else "",
            [job.content_hash.value for job in file.jobs if job.content_hash],
        )
        for file in files
    }


def _finish(file: FilePlan, path: Path) -> None:
    for start, blob in file.blobs:
        for block in blob.blocks():
            _put(file, path, start, block)
            start += len(block)
    for start, data in file.framing():
        staging.write_at(path, start, data)


def _put(file: FilePlan, path: Path, start: int, data: bytes) -> None:
    staging.write_at(path, start, data)
    if file.hash:
        file.hash.update(data)


def _write_indexes(
    folder: FolderPlan, written: Mapping[str, Written], ties: Ties, root: Path, sync: bool
) -> None:
    for name in folder.index_names:
        with (root / name).open("xb") as file:
            file.writelines(folder.index(name, written, ties))
        if sync:
            staging.flush(root / name)
