"""A checkpoint whose metadata has passed the reference's validation."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardcheck.checkpoints.contents import Extras, Payload
from shardcheck.checkpoints.moves import Output, box_target, move_of
from shardcheck.checkpoints.readers import reader_for
from shardcheck.checkpoints.side_files import collect_side_files
from shardcheck.checkpoints.source import Source, naming
from shardcheck.checkpoints.staging import STAGING_NAME
from shardcheck.checkpoints.windows import box_window
from shardcheck.contract.boxes import TensorInfo
from shardcheck.contract.errors import Refusal
from shardcheck.reference.planning import Copy
from shardcheck.reference.validation import StoredTensor, check_fragments


@dataclass(frozen=True)
class Checkpoint:
    source: Source
    format: str
    tensors: dict[str, StoredTensor]
    # By fragment_id.
    payloads: dict[str, Payload]
    extras: Extras

    @property
    def infos(self) -> dict[str, TensorInfo]:
        return {name: tensor.info for name, tensor in self.tensors.items()}

    def whole(self, name: str) -> Output:
        tensor = self.tensors[name]
        copies = (
            Copy(fragment, block.window(block.box), box_window(block.box, tensor.info.shape))
            for fragment, block in tensor.blocks
        )
        moves = [move_of(copy, self.payloads[copy.fragment.fragment_id]) for copy in copies]
        return Output(box_target(name, tensor.info), moves)


def open_checkpoint(path: Path) -> Checkpoint:
    """Detects the format and reads no weights. Raises `Refusal` or `InputError`."""
    source = Source(path)
    if STAGING_NAME.fullmatch(source.root.resolve().name):
        raise Refusal(f"{path}: is the unfinished output of a reshard", "corrupt_file")
    reader = reader_for(source)
    with collector_paused():
        contents = reader.read(source)
        with naming(path):
            tensors = check_fragments(contents.fragments)
    if not tensors and not contents.extras.entries:
        raise Refusal(f"{path}: holds no tensors", "missing_tensor")
    collect_side_files(source, contents.extras)
    return Checkpoint(source, reader.NAME, tensors, contents.payloads, contents.extras)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Metadata is millions of objects without cycles, which the collector would walk again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # This pair files what was made as old, without the walk that enabling would start.
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
