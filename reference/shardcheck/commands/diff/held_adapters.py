"""An adapter that a checkpoint holds unmerged. Wherever it lies, it is compared as `adapter/...`."""

from collections.abc import Sequence
from dataclasses import replace

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.models.adapter import PREFIX
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE
from shardcheck.opening.models.assembly import Copies
from shardcheck.opening.models.configs import adapter_folder
from shardcheck.opening.models.stored import StoredModel
from shardcheck.opening.parts.discovery import Part, Parts
from shardcheck.opening.parts.settings import Settings, settings_of
from shardcheck.systems.hf.hub_names import ADAPTER_FILES

# All that verl keeps of an adapter's config.
VERL_FILE = "lora_train_meta.json"
_SCALE_KEYS = ("r", "lora_alpha", "use_rslora", "use_dora", "rank_pattern", "alpha_pattern")
_CONFIG = f"{PREFIX}{PEFT_CONFIG_FILE}/"
# These bear on training only, or PEFT writes them whether or not they are used.
_NOTES = ("lora_dropout", "task_type", "megatron_core", "qalora_group_size")
# The others, such as PiSSA, alter the base.
_PLAIN_STARTS = ("true", "false", '"gaussian"')


def align_adapters(sides: Sequence[StoredModel], parts: Sequence[Parts]) -> list[str]:
    """Changes both. Returns a phrase for each thing that cannot be compared."""
    configs = [_align(side, each) for side, each in zip(sides, parts, strict=True)]
    is_partial = any(config and config.name == VERL_FILE for config in configs)
    for config, each in zip(configs, parts, strict=True):
        if config and config.settings:
            values, remarks = config.settings.values, config.settings.remarks
            counted = {key: text for key, text in values.items() if _counts(key, text, is_partial)}
            notes = {key: text for key, text in values.items() if key not in counted}
            each.found.append(replace(config, prefix=_CONFIG, settings=Settings(counted, remarks | notes)))
    unchecked = ["the adapter's scale"] * any(
        s.adapter and not c for s, c in zip(sides, configs, strict=True)
    )
    on_top = [config.name == PEFT_CONFIG_FILE for config in configs if config]
    if len({*on_top}) > 1 and all("" in each.loading for each in parts):
        unchecked.append(f"where the adapter lies (transformers loads only {'AB'[on_top[1]]}'s unasked)")
    return unchecked


def _counts(key: str, text: str, is_partial: bool) -> bool:
    if key == "init_lora_weights":
        return text not in _PLAIN_STARTS
    return key in ("", *_SCALE_KEYS) if is_partial else key not in _NOTES


def _align(side: StoredModel, parts: Parts) -> Part | None:
    """Returns the adapter's config, which it takes out of the parts."""
    source, config = side.checkpoint.source, None
    if (folder := adapter_folder(source)) is not None:
        config = _take(parts, folder + PEFT_CONFIG_FILE)
        names = [folder.removesuffix("/")] if folder else ADAPTER_FILES
        weights = next(filter(None, (_take(parts, name) for name in names)), None)
        if weights and side.adapter:
            _add_copies(side, weights)
        elif weights:
            parts.found.append(replace(weights, prefix=PREFIX))
    if not config and side.adapter and (meta := _take(parts, VERL_FILE)):
        config = replace(meta, settings=settings_of(PEFT_CONFIG_FILE, SourceFile(source.root / VERL_FILE)))
    if side.adapter and not config:
        side.left_aside.append(f"the scale of its adapter, which no {PEFT_CONFIG_FILE} gives")
    return config


def _take(parts: Parts, name: str) -> Part | None:
    if part := next((each for each in parts.found if each.name == name), None):
        parts.found.remove(part)
    return part


def _add_copies(side: StoredModel, folder: Part) -> None:
    """verl saves the adapter in the wrapped state dict, and once more as PEFT does."""
    saved = {key: each.whole(key) for each in folder.checkpoints for key in each.tensors}
    for name in side.adapter:
        if (key := name.removeprefix(PREFIX)) not in saved:
            side.lost_copies[folder.prefix + key] = name
    for key, output in saved.items():
        if (held := side.adapter.setdefault(PREFIX + key, output)) is not output:
            names = held.target.logical_tensor_id, folder.prefix + key
            side.copies.append(Copies(PREFIX + key, names, (held, output)))
