"""Files without tensors, as named texts that are equal exactly when the files mean the same."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from shardcheck.checkpoints.storage.checksums import Hash
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import parse_json
from shardcheck.models import configs
from shardcheck.models.settings.comparison import text_of
from shardcheck.opening.parts import roles
from shardcheck.tensors.digests import digest_bytes

_LONGEST_TEXT = 120
# A larger JSON file is data, and is compared by its bytes.
_MOST_JSON_BYTES = 64 * 2**20
# The kin of `transformers_version` in other libraries' files: who saved them, and where.
_COSMETIC = configs.COSMETIC | {
    *("_diffusers_version", "peft_version", "__version__", "_from_model_config", "name_or_path"),
    *("base_model_name_or_path", "revision", "inference_mode", "auto_mapping", "best_model_checkpoint"),
}
# PEFT keeps these as sets, and saves them in any order.
_SETS = ("target_modules", "exclude_modules", "modules_to_save", "target_parameters")


class Settings(NamedTuple):
    # By key. The key "" stands for the whole file.
    values: dict[str, str]
    # Likewise, those that say nothing about the weights.
    remarks: dict[str, str]
    # A model's config as JSON text, since what it means can be settled only against another.
    config: str | None = None


def settings_of(name: str, file: SourceFile) -> Settings | None:
    """None for a digest that was saved inside its checkpoint."""
    if roles.REMARKS.fullmatch(name):
        return Settings({}, {"": _sha256(file)})
    document = _json(file) if name.endswith(".json") and file.size <= _MOST_JSON_BYTES else None
    if document is None:
        return Settings({"": _sha256(file)}, {})
    if isinstance(document, dict) and document.keys() >= {"digest", "tensors"}:
        return None
    if not (isinstance(document, dict) and roles.CONFIG.fullmatch(name)):
        return Settings({"": digest_bytes(json.dumps(document, sort_keys=True).encode())}, {})
    config = json.dumps(document) if name == configs.CONFIG_FILE else None
    remarks = {key: _text(document.pop(key)) for key in _COSMETIC & document.keys()}
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for key, value in configs.entries(_adapter(document) if name == "adapter_config.json" else document):
        if not _is_unset(key, value):
            values[key or '""'][_text(value)] = None
    return Settings({key: " and ".join(texts) for key, texts in values.items()}, remarks, config)


def _is_unset(key: str, value: object) -> bool:
    """Any other null may stand against a default, as `sliding_window`'s does."""
    return value is None and key.endswith("_token_id")


def _json(file: SourceFile) -> Any:
    text = file.text()
    try:
        return parse_json(text)
    except Refusal:
        return None


def _adapter(config: Mapping[str, Any]) -> dict[str, Any]:
    """Each release of PEFT adds options that are off unless set."""
    return {
        key: _in_order(key, value)
        for key, value in config.items()
        if not (value is None or value in ({}, []) or (value is False and key != "init_lora_weights"))
    }


def _in_order(key: str, value: object) -> object:
    """Of a table of patterns, the first that matches counts."""
    if key.endswith("_pattern") and isinstance(value, dict):
        return list(value.items())
    return sorted(value, key=str) if key in _SETS and isinstance(value, list) else value


def _text(value: object) -> str:
    return shortened(text_of(value))


def shortened(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[:40]}... {digest_bytes(text.encode(errors='backslashreplace'))}"


def _sha256(file: SourceFile) -> str:
    sha256 = Hash("sha256")
    for block in file.whole.blocks():
        sha256.update(block)
    return sha256.value
