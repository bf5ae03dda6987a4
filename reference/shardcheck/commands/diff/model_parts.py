"""Which parts of a checkpoint count when only its model does."""

from collections.abc import Sequence
from dataclasses import replace

from shardcheck.checkpoints.tensors.inventory import Extras
from shardcheck.commands.diff.held_adapters import VERL_FILE
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.models.quantisation import QUANTIZATION_KEY
from shardcheck.opening.models.configs import SIDE_FOLDER, ConfigFile
from shardcheck.opening.parts.discovery import Part, Parts
from shardcheck.opening.parts.settings import Settings, settings_of

# The tensors themselves show these, so a config may leave them out.
_SHOWN_BY_TENSORS = (
    "head_dim",
    "num_key_value_heads",
    "attention_bias",
    "mlp_bias",
    "num_nextn_predict_layers",
)


def config_settings(own: Sequence[ConfigFile | None], given: ConfigFile | None) -> list[Settings | None]:
    """What the two configs mean, if there are two. --config stands in for a side that has none."""
    first, second = (each or given for each in own)
    a, b = (each and settings_of(CONFIG_FILE, each.file) for each in (first, second))
    if not (a and b):
        return [None, None]
    method = f"{QUANTIZATION_KEY}.quant_method"
    is_requantised = a.values.get(method) != b.values.get(method)
    for key in a.values.keys() | b.values:
        name, is_lone = key.rpartition(".")[2], (key in a.values) != (key in b.values)
        is_storage = name == "dtype" or (is_requantised and key.startswith(QUANTIZATION_KEY))
        if is_storage or (is_lone and name in _SHOWN_BY_TENSORS):
            for side in (side for side in (a, b) if key in side.values):
                text = side.values.pop(key)
                # One line says that a side is quantised.
                if key == method or not key.startswith(QUANTIZATION_KEY):
                    side.remarks[key] = text
    return [a, b]


def model_parts(parts: Parts, config: Settings | None) -> Parts:
    """Further weights and configs count. Other files only get a note, and training state is not read."""
    kept = Parts([], parts.ignored, parts.unread)
    for part in parts.found:
        is_side_copy = part.holds == "weights" and part.name == SIDE_FOLDER
        if not part.name:
            kept.found.append(replace(part, checkpoints=[replace(part.checkpoints[0], extras=Extras())]))
        elif part.holds in ("state", "copy") or is_side_copy:
            what = "training state" if part.holds == "state" else "a second copy of the weights"
            kept.unread.append(f"{part.name}, which is {what}")
        elif part.settings is None or part.name.rpartition("/")[2] in (PEFT_CONFIG_FILE, VERL_FILE):
            kept.found.append(part)
        elif part.name.removeprefix(f"{SIDE_FOLDER}/") != CONFIG_FILE:
            kept.found.append(
                replace(part, settings=Settings({}, part.settings.values | part.settings.remarks))
            )
    if config:
        kept.found.append(Part(CONFIG_FILE, "settings", [CONFIG_FILE], f"{CONFIG_FILE}/", [], config))
    return kept
