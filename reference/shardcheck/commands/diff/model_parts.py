"""Which parts of a checkpoint count when only its model does."""

from dataclasses import replace

from shardcheck.checkpoints.tensors.inventory import Extras
from shardcheck.commands.diff.held_adapters import VERL_FILE
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.opening.models.configs import SIDE_FOLDER
from shardcheck.opening.parts.discovery import Part, Parts
from shardcheck.opening.parts.settings import Settings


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
