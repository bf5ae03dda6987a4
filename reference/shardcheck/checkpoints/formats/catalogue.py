"""Every format, and opening a checkpoint in whichever it has."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import NamedTuple

from shardcheck.checkpoints.engine.arrangement import Arrangement
from shardcheck.checkpoints.engine.folder_plan import FolderPlan
from shardcheck.checkpoints.formats import megatron, torch_save
from shardcheck.checkpoints.formats.dcp import reader as dcp
from shardcheck.checkpoints.formats.dcp import writer as dcp_writer
from shardcheck.checkpoints.formats.fsdp import reader as fsdp
from shardcheck.checkpoints.formats.huggingface import reader as hf
from shardcheck.checkpoints.formats.huggingface import writer as hf_writer
from shardcheck.checkpoints.formats.native import reader as native
from shardcheck.checkpoints.formats.native import writer as native_writer
from shardcheck.checkpoints.formats.side_files import collect_side_files
from shardcheck.checkpoints.formats.zero import reader as zero
from shardcheck.checkpoints.storage.folders import SourceFolder, locate
from shardcheck.checkpoints.storage.staging import STAGING_NAME
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.inventory import Extras, Inventory
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.reference.validation import check_fragments


class Format(NamedTuple):
    name: str
    # For the message when nothing fits.
    looks_for: str
    # Whether it is meant to be this format, whole or not, so that `read` can say what is wrong.
    detect: Callable[[SourceFolder], bool]
    # Reads metadata only, and opens files only through its argument. Raises `Refusal`.
    read: Callable[[SourceFolder], Inventory]
    # Says where every byte is to lie. The engine fills the files.
    lay_out: Callable[[Arrangement, Extras], FolderPlan] | None = None


# Asked in this order: formats with a telling file come before those that take any weights.
FORMATS = (
    Format("shardcheck", "a folder with manifest.json", native.detect, native.read, native_writer.lay_out),
    Format("dcp", "a DCP folder with .metadata", dcp.detect, dcp.read, dcp_writer.lay_out),
    Format("deepspeed", "a DeepSpeed ZeRO folder (latest, or *_optim_states.pt)", zero.detect, zero.read),
    Format("fsdp", "FSDP rank files (*rank_0.pt, ...)", fsdp.detect, fsdp.read),
    Format("hf", "a safetensors file, or a folder of them", hf.detect, hf.read, hf_writer.lay_out),
    Format(
        "torch",
        "a torch.save file, or a folder with pytorch_model.bin or adapter_model.bin",
        torch_save.detect,
        torch_save.read,
    ),
    Format("megatron", "Megatron's mp_rank_* folders", megatron.detect, megatron.read),
)
WRITERS = {each.name: each.lay_out for each in FORMATS if each.lay_out}


def open_checkpoint(path: str | Path) -> Checkpoint:
    """Detects the format and reads no weights. Raises `Refusal` or `InputError`."""
    source = SourceFolder(locate(path))
    if STAGING_NAME.fullmatch(PurePath(source.root.real()).name):
        raise Refusal(f"{path}: is the unfinished output of a reshard", "corrupt_file")
    found = next((each for each in FORMATS if each.detect(source)), None)
    if found is None:
        expected = "; ".join(each.looks_for for each in FORMATS)
        raise Refusal(f"{path}: is not a checkpoint. Expected one of: {expected}", "missing_file")
    with collector_paused():
        contents = found.read(source)
        with naming(path):
            tensors = check_fragments(contents.fragments)
    if not tensors and not contents.extras.entries:
        raise Refusal(f"{path}: holds no tensors", "missing_tensor")
    collect_side_files(source, contents.extras)
    return Checkpoint(source, found.name, tensors, contents.payloads, contents.extras)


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
