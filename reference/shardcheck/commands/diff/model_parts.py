"""Which parts of a checkpoint count when only its model does."""

import re
from dataclasses import replace

from shardcheck.checkpoints.tensors.inventory import Extras
from shardcheck.commands.diff.held_adapters import VERL_FILE
from shardcheck.commands.diff.part_findings import some
from shardcheck.models.accessories import files
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.opening.models.configs import SIDE_FOLDER
from shardcheck.opening.parts.discovery import Part, Parts
from shardcheck.opening.parts.settings import Settings
from shardcheck.opening.pretrained import loading_fault

# A model's own code, and the modules that sentence-transformers puts around it.
_OF_THE_MODEL = re.compile(
    r"(configuration|modeling|tokenization|feature_extraction|(\w+_)?processing)_\w+\.py|custom_generate/.*"
    r"|(modules|sentence_bert_config|config_sentence_transformers)\.json|\d+_\w+/config\.json"
)


def model_parts(parts: Parts, config: Settings | None) -> Parts:
    """Further weights count, and files that a loader reads. Others get a note. Training state is not read."""
    kept = Parts([], parts.ignored, parts.unread, parts.loading)
    if parts.main and (fault := loading_fault(parts.main, is_model=True)) is not None:
        kept.loading = parts.loading | {"": fault}
    for part in parts.found:
        is_side_copy = part.holds == "weights" and part.name == SIDE_FOLDER
        if not part.name:
            kept.found.append(replace(part, checkpoints=[replace(part.checkpoints[0], extras=Extras())]))
        elif part.holds in ("state", "copy") or is_side_copy:
            what = "training state" if part.holds == "state" else "a second copy of the weights"
            kept.unread.append(f"{part.name}, which is {what}")
        elif part.settings is None or _counts(part.name):
            kept.found.append(part)
        elif part.name.removeprefix(f"{SIDE_FOLDER}/") != CONFIG_FILE:
            kept.found.append(
                replace(part, settings=Settings({}, part.settings.values | part.settings.remarks))
            )
    if config:
        kept.found.append(Part(CONFIG_FILE, "settings", [CONFIG_FILE], f"{CONFIG_FILE}/", [], config))
    return kept


def _counts(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name in (PEFT_CONFIG_FILE, VERL_FILE) or bool(
        files.ANY.fullmatch(path.removeprefix(f"{SIDE_FOLDER}/")) or _OF_THE_MODEL.fullmatch(path)
    )


def only_noted(a: Parts, b: Parts) -> list[str]:
    """A phrase for the files that both have, that differ, and of which we do not know who reads them."""
    theirs = {part.name: part.settings.values for part in b.found if part.settings}
    names = [
        part.name
        for part in a.found
        if part.settings and theirs.get(part.name, part.settings.values) != part.settings.values
        if not (_counts(part.name) or part.name.rpartition("/")[2] == CONFIG_FILE)
    ]
    return [f"the differences in {some(names)}"] * bool(names)
