"""The config.json of an export. transformers loads the weights as it says, so it must describe them."""

import json
from contextlib import suppress
from typing import Any

from shardcheck.checkpoints.storage.files import Blob
from shardcheck.checkpoints.storage.memory import HeldFile
from shardcheck.models.configs import MTP_KEY, Config
from shardcheck.models.quantisation import QUANTIZATION_KEY
from shardcheck.models.settings.comparison import holding
from shardcheck.opening.models.configs import ConfigFile
from shardcheck.opening.models.stored import StoredModel
from shardcheck.systems.hf.loading import ENTRY_KEY

_DTYPE_KEYS = ("dtype", "torch_dtype")


def config_for(stored: StoredModel, chosen: ConfigFile) -> Blob:
    values = {key: value for key, value in stored.model.config.items() if key != ENTRY_KEY}
    if not stored.model.schemes:
        values.pop(QUANTIZATION_KEY, None)
    if dtype := holding(dtypes := stored.cast_dtypes()):
        values = _with_dtype(values, dtype)
        # Without one, transformers would cast them all to the first weight's.
        if len({*dtypes}) > 1 and not values.keys() & {*_DTYPE_KEYS}:
            values["dtype"] = dtype
    if "mtp" in stored.lacking.values():
        values |= {key: 0 for key in (MTP_KEY, "num_mtp_layers") if key in values}
    # transformers reads nothing but UTF-8, with no mark before it.
    with suppress(ValueError):
        if json.loads(chosen.file.read(0, chosen.file.size).decode()) == values:
            return chosen.file.whole
    return HeldFile(chosen.file.path, json.dumps(values, indent=2).encode() + b"\n").whole


def _with_dtype(config: Config, dtype: str) -> dict[str, Any]:
    """Engines read a nested config's too."""
    nested = {
        k: _with_dtype(v, dtype) for k, v in config.items() if isinstance(v, dict) and "model_type" in v
    }
    return {**config, **nested, **{key: dtype for key in _DTYPE_KEYS if key in config}}
