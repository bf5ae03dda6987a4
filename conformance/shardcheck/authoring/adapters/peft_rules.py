"""What a PEFT config demands of an adapter, worked out from the base's side."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from shardcheck.authoring.draft import Draft
from shardcheck.authoring.oracle import Record
from shardcheck.authoring.tensors import infos
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.corpus.peft_sites import Base, is_copied, listed, sites
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE, PEFT_PREFIX, PEFT_WEIGHTS_FILE
from shardcheck.tensors import tensorfile
from shardcheck.tensors.boxes import Shape, TensorInfo

FOLDER = "adapter"
CONFIG_PATH, WEIGHTS_PATH = f"{FOLDER}/{PEFT_CONFIG_FILE}", f"{FOLDER}/{PEFT_WEIGHTS_FILE}"
LORA_DTYPES = ("float16", "bfloat16", "float32", "float64")


def required_shapes(config: Record, base: Base) -> dict[str, Shape]:
    """The keys that must be stored."""
    shapes: dict[str, Shape] = {}
    for site in sites(config, base):
        shapes |= {site.key("A"): (site.rank, site.inputs), site.key("B"): (site.outputs, site.rank)}
        if config.get("use_dora"):
            shapes[site.key("magnitude")] = (site.outputs,)
    return shapes | {
        PEFT_PREFIX + name: shape for name, shape in base.shapes.items() if is_copied(config, name)
    }


def optional_keys(config: Record, base: Base) -> dict[str, str]:
    """For each base tensor, the key under which it may be stored whole."""
    adapted = {site.name for site in sites(config, base)}
    keys = {}
    for name in base.shapes:
        module, _, leaf = name.rpartition(".")
        keys[name] = PEFT_PREFIX + (f"{module}.base_layer.{leaf}" if module in adapted else name)
    return keys


def audit_folder(draft: Draft, base: Base) -> set[str]:
    codes, stored = file_codes(draft, WEIGHTS_PATH), None
    if not codes:
        try:
            stored = infos(tensorfile.decode(draft.files[WEIGHTS_PATH]))
        except Refusal:
            codes.add("corrupt_file")
    return codes | audit_adapter(draft, base, stored)


def audit_adapter(draft: Draft, base: Base, stored: Mapping[str, TensorInfo] | None) -> set[str]:
    """`stored` is None if the tensors cannot be read."""
    if codes := file_codes(draft, CONFIG_PATH):
        return codes
    config = stored_config(draft)
    if config is None:
        return {"invalid_document"}
    return set() if stored is None else set(_tensor_codes(config, base, stored))


def stored_config(draft: Draft) -> Record | None:
    with suppress(KeyError, ValueError, InputError):
        config: Record = json.loads(draft.files[CONFIG_PATH])
        check_config(config)
        return config
    return None


def check_config(config: Record) -> None:
    schemas.validate(config, "peft-config", "adapter.config")
    choices = [config.get(key) for key in ("target_modules", "exclude_modules")]
    patterns = [*(config.get("rank_pattern") or ()), *(config.get("alpha_pattern") or ())]
    for pattern in (
        patterns + listed(config.get("layers_pattern")) + [c for c in choices if isinstance(c, str)]
    ):
        try:
            re.compile(f"({pattern})")
        except re.error as error:
            raise InputError(f"adapter.config: {pattern!r} is not a regular expression") from error
    if not all(
        map(math.isfinite, [config.get("lora_alpha", 8), *(config.get("alpha_pattern") or {}).values()])
    ):
        raise InputError("adapter.config: every alpha must be finite")


def file_codes(draft: Draft, name: str) -> set[str]:
    if name not in draft.files:
        return {"missing_file"}
    return {"not_a_regular_file"} if draft.stage.get(name) in ("fifo", "directory") else set()


def _tensor_codes(config: Record, base: Base, stored: Mapping[str, TensorInfo]) -> Iterator[str]:
    required = required_shapes(config, base)
    allowed = required | {key: base.shapes[name] for name, key in optional_keys(config, base).items()}
    if not sites(config, base) or not required.keys() <= stored.keys() <= allowed.keys():
        yield "missing_tensor"
    for key, info in stored.items():
        if info.shape != allowed.get(key, info.shape):
            yield "shape_mismatch"
        if ".lora_" in key and info.dtype not in LORA_DTYPES:
            yield "dtype_mismatch"
