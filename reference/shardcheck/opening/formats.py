"""Every format, and opening a checkpoint in whichever it has."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from shardcheck.checkpoints.storage.folders import SourceFolder, locate
from shardcheck.checkpoints.storage.staging import STAGING_NAME
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.inventory import Inventory
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.opening import pretrained, verl_folders
from shardcheck.opening.markers import check_finished
from shardcheck.opening.side_files import SECOND_MODEL, collect_side_files
from shardcheck.reference.validation import check_fragments
from shardcheck.systems.dcp import reader as dcp
from shardcheck.systems.fsdp import reader as fsdp
from shardcheck.systems.gguf import reader as gguf
from shardcheck.systems.hf import hub_names
from shardcheck.systems.hf import reader as hf
from shardcheck.systems.hf import torch_reader as torch_save
from shardcheck.systems.hf.folders import series_of
from shardcheck.systems.megatron import reader as megatron
from shardcheck.systems.native import reader as native
from shardcheck.systems.numpy import reader as numpy
from shardcheck.systems.vllm import reader as vllm
from shardcheck.systems.zero import reader as zero
from shardcheck.systems.zero import training_state, universal


class Format(NamedTuple):
    name: str
    # For the message when nothing fits.
    looks_for: str
    # Whether it is meant to be this format, whole or not, so that `read` can say what is wrong.
    detect: Callable[[SourceFolder], bool]
    # Reads metadata only, and opens files only through its argument. Raises `Refusal`.
    read: Callable[[SourceFolder], Inventory]
    # Called after `read`, for an optimizer's state that lies in the same files as the weights.
    read_state: Callable[[SourceFolder], Inventory] | None = None
    # Whether that opens further files, which are otherwise taken for parts of their own.
    has_state_files: bool = False


def _is_added(source: SourceFolder) -> bool:
    """A folder for transformers spares the search for plug-ins."""
    if not source.is_folder or hub_names.MODEL_WEIGHTS in map(series_of, source.names):
        return False
    from shardcheck.systems.added import reader

    return reader.rank_files(source) is not None


def _read_added(source: SourceFolder) -> Inventory:
    from shardcheck.systems.added import reader

    return reader.read(source)


# Asked in this order: formats with a telling file come before those that take any weights.
FORMATS = (
    Format("shardcheck", "a folder with manifest.json", native.detect, native.read),
    Format("dcp", "a DCP folder with .metadata", dcp.detect, dcp.read),
    Format(
        "deepspeed-universal",
        "a DeepSpeed universal folder (latest_universal, or zero/)",
        universal.detect,
        universal.read,
        read_state=universal.read_state,
        has_state_files=True,
    ),
    Format(
        "deepspeed",
        "a DeepSpeed ZeRO folder (latest, or *_optim_states.pt)",
        zero.detect,
        zero.read,
        read_state=training_state.read_state,
    ),
    Format("added", "the rank files of a plug-in's form", _is_added, _read_added),
    Format("fsdp", "FSDP rank files (*rank_0.pt, ...)", fsdp.detect, fsdp.read),
    Format("vllm", "vLLM's model-rank-*.safetensors", vllm.detect, vllm.read),
    Format("numpy", "an .npy or .npz file", numpy.detect, numpy.read),
    Format("hf", "a safetensors file, or a folder of them", hf.detect, hf.read),
    Format(
        "torch",
        "a torch.save file, or a folder with pytorch_model.bin or adapter_model.bin",
        torch_save.detect,
        torch_save.read,
    ),
    Format("megatron", "Megatron's mp_rank_* folders", megatron.detect, megatron.read),
    Format("gguf", "a GGUF file", gguf.detect, gguf.read),
)
BY_NAME = {each.name: each for each in FORMATS}


def open_checkpoint(
    path: str | Path, ignores: Callable[[str], bool] | None = None, second_models: bool = False
) -> Checkpoint:
    """Its main weights and side files. Detects the format and reads no weights. Raises `Refusal`.

    `ignores` names files to do without. With `second_models`, accelerate's count as main weights.
    """
    source, passed = verl_folders.actor_of(SourceFolder(locate(path)))
    verl_folders.enter_weights(source)
    aside = [] if second_models else set_aside(source, ignores or (lambda _: False))
    if (found := format_of(source)) is None:
        raise no_checkpoint(source, checkpoints_below(source))
    checkpoint = read_checkpoint(source, found)
    if not checkpoint.tensors and not checkpoint.extras.entries:
        raise Refusal(f"{path}: holds no tensors", "missing_tensor")
    if found.read_state:
        checkpoint.extras.left_behind.insert(0, "the optimizer's moments and the trainer's state")
    checkpoint.extras.left_behind += [f"the folder {name!r}" for name in passed]
    collect_side_files(source, checkpoint.extras, aside)
    return checkpoint


def set_aside(source: SourceFolder, ignores: Callable[[str], bool]) -> list[str]:
    """Hide from the readers the files that are no part of the main weights, and return them."""
    has_model = any(series_of(name) == hub_names.MODEL_WEIGHTS for name in source.names)
    aside = {
        name
        for name in (source.names if source.is_folder else ())
        if ignores(name) or ignores(series_of(name)) or (has_model and SECOND_MODEL.fullmatch(name))
    }
    source.names = [name for name in source.names if name not in aside]
    if CONFIG_FILE in source.names and (found := format_of(source)) and found.name in pretrained.FORMATS:
        aside |= pretrained.passed_over(source)
        source.names = [name for name in source.names if name not in aside]
    return sorted(aside)


def format_of(source: SourceFolder) -> Format | None:
    if STAGING_NAME.fullmatch(PurePath(source.root.real()).name):
        raise Refusal(f"{source.path}: is the unfinished output of a reshard", "corrupt_file")
    return next((each for each in FORMATS if each.detect(source)), None)


def read_checkpoint(source: SourceFolder, found: Format) -> Checkpoint:
    with collector_paused():
        inventory = found.read(source)
        with naming(source.path):
            tensors = check_fragments(inventory.fragments)
    check_finished(
        checkpoint := Checkpoint(source, found.name, tensors, inventory.payloads, inventory.extras)
    )
    return checkpoint


def checkpoints_below(source: SourceFolder) -> list[str]:
    """The subfolders that seem to hold weights."""
    found = []
    for name in source.names if source.is_folder else ():
        with suppress(Refusal):
            inner = SourceFolder(source.root / name)
            if inner.is_folder and (format_of(inner) or inner.matching(r".*\.(bin|pt|pth|ckpt)")):
                found.append(name)
    return found


def no_checkpoint(source: SourceFolder, below: list[str]) -> Refusal:
    if below:
        places = ", ".join(str(source.root / name) for name in below[:8]) + ", ..." * (len(below) > 8)
        hint = f"{'there are some' if below[1:] else 'there is one'} a level down: {places}"
        return Refusal(f"{source.path}: is not a checkpoint, but {hint}", "missing_file")
    expected = "; ".join(each.looks_for for each in FORMATS)
    return Refusal(f"{source.path}: is not a checkpoint. Expected one of: {expected}", "missing_file")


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


@contextmanager
def collector_spared() -> Iterator[None]:
    """For long work, which may make cycles: the collector runs, but not over the metadata made so far."""
    with ExitStack() as stack:
        if not gc.get_freeze_count():
            gc.freeze()
            stack.callback(gc.unfreeze)
        yield
