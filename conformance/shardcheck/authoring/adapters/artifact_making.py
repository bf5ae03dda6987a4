"""A valid pair of artifacts, its conditioning states, and the answer to loading them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from shardcheck.authoring import values
from shardcheck.authoring.adapters import exact
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.oracle import Record
from shardcheck.contract.errors import InputError
from shardcheck.models.adapter_requests import ArtifactSizes
from shardcheck.tensors import tensorfile
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import Array

SCHEMA = "ai-toolkit.trigger-binding-artifact"
PREFIX = "trigger_binding."
TYPES = ("embedding", "te_adapter")
PARTS = ("phase", "source", "config")


def hex_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def canonical(manifest: object) -> str:
    return json.dumps(manifest, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def entries(tensors: Mapping[str, Array]) -> dict[str, Any]:
    return {
        name: {"shape": list(array.shape), "dtype": array.dtype.name, "sha256": hex_digest(array.tobytes())}
        for name, array in tensors.items()
    }


def sealed(text: str) -> dict[str, str]:
    return {f"{PREFIX}manifest": text, f"{PREFIX}manifest_sha256": hex_digest(text.encode())}


def module_names(sizes: Record) -> list[str]:
    return [f"layer_{index}__mlp__down_proj" for index in range(sizes["layers"])]


def draft_pair(body: Record) -> Draft:
    sizes = asdict(ArtifactSizes(**body["sizes"]))
    strengths = {key: body.get(key, 1.0) for key in ("embedding_strength", "internal_strength")}
    scale = np.array(sizes["alpha"] * strengths["internal_strength"] / sizes["rank"])
    exact.narrowed(np.array(strengths["embedding_strength"], float), "float32", "embedding_strength")
    fingerprints = {part: hex_digest(part.encode()) for part in PARTS}
    stored = _tensors(sizes, body["intermediate_size"])
    made = Draft({"sizes": sizes, **{key: body[key] for key in strengths if key in body}})
    for kind in TYPES:
        made.request[kind] = f"{kind}.safetensors"
        made.files[made.request[kind]] = _artifact(kind, stored[kind], fingerprints, body.get("extra"))
    made.tensors = {f"embedding.{name}": array for name, array in stored["embedding"].items()}
    for name in module_names(sizes):
        made.tensors[f"{name}.A"] = stored["te_adapter"][f"{name}.down.weight"]
        made.tensors[f"{name}.B"] = stored["te_adapter"][f"{name}.up.weight"]
        made.tensors[f"{name}.scale"] = exact.narrowed(scale, "float32", "the scale")
    identity = {**file_hashes(made), "fingerprints": fingerprints}
    made.facts = {"diagnostics": {**identity, "compatible": True, **sizes, **strengths}}
    if "conditioning" in body:
        _add_conditioning(made, body["conditioning"], identity)
    return made


def file_hashes(draft: Draft) -> dict[str, str]:
    return {f"{kind}_sha256": hex_digest(draft.files.get(draft.request[kind], b"")) for kind in TYPES}


def _tensors(sizes: Record, inputs: int) -> dict[str, dict[str, Array]]:
    hidden, rank = sizes["hidden_size"], sizes["rank"]
    exact.check_size("the adapter", (sizes["layers"], rank, inputs + hidden))
    shapes: dict[str, Shape] = dict.fromkeys(
        ("weight", "frozen_initializer"), (sizes["virtual_tokens"], hidden)
    )
    for name in module_names(sizes):
        shapes |= {f"{name}.down.weight": (rank, inputs), f"{name}.up.weight": (hidden, rank)}
    stored: dict[str, dict[str, Array]] = {kind: {} for kind in TYPES}
    used = 0
    for name, (rows, columns) in shapes.items():
        kind = "te_adapter" if name.startswith("layer_") else "embedding"
        stored[kind][name] = values.unique(rows * columns, "bfloat16", used).reshape(rows, columns)
        used += rows * columns
    return stored


def _artifact(kind: str, tensors: Mapping[str, Array], fingerprints: Record, extra: Record | None) -> bytes:
    header = {"schema": SCHEMA, "schema_version": 1, "artifact_type": kind}
    manifest = {
        **header,
        "artifact_schema": f"{SCHEMA}.{kind}.v1",
        **{f"{part}_fingerprint": value for part, value in fingerprints.items()},
        "tensors": entries(tensors),
        **({"extra": extra} if extra else {}),
    }
    try:
        text = canonical(manifest)
    except TypeError as error:
        raise InputError(f"extra: {error}") from error
    return tensorfile.encode(tensors, {PREFIX + key: str(v) for key, v in header.items()} | sealed(text))


def _add_conditioning(made: Draft, table: Record, identity: Record) -> None:
    header = {
        "schema": "gen2.ideogram4-phase-c-v2.conditioning",
        "schema_version": 1,
        **{"mode": "semantic_only", "literal": "<trigger>", "occurrences": 3, "tapped_layers": 13, **table},
        **identity,
    }
    hidden = made.request["sizes"]["hidden_size"]
    shape = header["occurrences"], made.request["sizes"]["virtual_tokens"], hidden * header["tapped_layers"]
    exact.check_size("conditioning", shape)
    states = values.unique(int(np.prod(shape)), "float32").reshape(shape)
    name = made.request["conditioning"] = "conditioning.safetensors"
    made.files[name] = tensorfile.encode({"states": states}, {"conditioning": canonical(header)})
    made.tensors["conditioning.states"] = states
    routable = (header["mode"], *shape) == ("semantic_only", 3, 4, 13 * hidden)
    made.facts["conditioning"] = {"mode": header["mode"], "literal": header["literal"], "routable": routable}
