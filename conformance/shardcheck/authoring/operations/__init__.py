"""One module for each operation.

Each has `SCHEMA`, which names the schema of its recipes' own keys, and `draft(body, defect)`, which
returns a `Draft`: a valid one if `defect` is None. A bad recipe raises `InputError`.
"""

from shardcheck.authoring.operations import (
    blocks,
    convert_adapter,
    convert_model,
    load_adapter,
    manifest,
    merge_adapter,
    plan,
    reshard,
)

DRAFTERS = {
    "reshard": reshard,
    "manifest": manifest,
    "plan": plan,
    "load_adapter": load_adapter,
    "merge_adapter": merge_adapter,
    "convert_adapter": convert_adapter,
    "blocks": blocks,
    "convert_model": convert_model,
}
