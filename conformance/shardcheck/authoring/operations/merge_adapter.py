"""Drafts a `merge_adapter` case from its recipe: the inputs, and the oracle's answer or codes."""

from collections.abc import Sequence
from functools import partial

from shardcheck.authoring import oracle
from shardcheck.authoring.adapters import damage, peft_making, peft_rules
from shardcheck.authoring.adapters.peft_making import Adapter
from shardcheck.authoring.adapters.peft_rules import FOLDER
from shardcheck.authoring.audit import audit, audit_document, audit_source
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.oracle import Record
from shardcheck.authoring.storing import store, want
from shardcheck.authoring.tensors import Model, build_model, infos
from shardcheck.contract.errors import InputError
from shardcheck.corpus.peft_sites import Base
from shardcheck.layouts.layout import parse_layout
from shardcheck.models.adapter_requests import PEFT_PREFIX
from shardcheck.tensors.boxes import TensorInfo

SCHEMA = "recipe-merge_adapter"
_COMPONENT = "adapter"


def draft(body: Record, defect: Record | None) -> Draft:
    model = build_model(body["tensors"], body.get("dtype", "float32"))
    base = peft_making.describe_base(model.arrays, body.get("kinds", {}))
    adapter = peft_making.make_adapter(body["adapter"], base)
    if body.get("fit_base"):
        peft_making.fit_base(model, adapter)
    merged = peft_making.merged(model, adapter)
    made = Draft({"version": 1, "operation": "merge_adapter", "adapter": FOLDER, "modules": base.kinds})
    _store(made, body, model, adapter)
    made.request |= want(infos(merged), parse_layout(body.get("target", {}), "target"))
    damage.finish(made, defect, partial(_audit, base=base))
    if not defect:
        targets = made.request["targets"]
        made.tensors = {
            t["payload_key"]: oracle.cut_target(merged[t["logical_tensor_id"]], t) for t in targets
        }
    return made


def _store(made: Draft, body: Record, model: Model, adapter: Adapter) -> None:
    storage = body.get("storage", "folder")
    if "adapter_source" in body and storage != "checkpoint":
        raise InputError('adapter_source: needs storage = "checkpoint"')
    made.files = adapter.folder() if storage == "folder" else adapter.config_file()
    own = Model()
    for key, array in adapter.tensors.items():
        name = f"{_COMPONENT}/{key.removeprefix(PEFT_PREFIX)}"
        own.arrays[name], own.labels[name] = array, {"component_id": _COMPONENT, "fqn": key}
    if storage == "component":
        model = Model(model.arrays | own.arrays, model.labels | own.labels)
        made.request["adapter_component"] = _COMPONENT
    if storage == "checkpoint":
        manifest, files = store(own, parse_layout(body.get("adapter_source", {}), "adapter_source"))
        made.request["adapter_checkpoint"] = {key: manifest[key] for key in ("files", "fragments")}
        made.files |= {f"{FOLDER}/{name}": data for name, data in files.items()}
    fields, files = store(model, parse_layout(body.get("source", {}), "source"))
    made.request |= fields
    made.files |= files


def _audit(made: Draft, base: Base) -> set[str]:
    request = made.request
    if codes := audit_document(made, "request-merge_adapter"):
        return codes
    codes = audit(Draft({**request, "statements": []}, made.files, stage=made.stage))
    inside = [f for f in request["fragments"] if f["component_id"] == request.get("adapter_component")]
    held = {f["logical_tensor_id"]: tuple(f["global_shape"]) for f in request["fragments"] if f not in inside}
    if not {target["logical_tensor_id"] for target in request["targets"]} <= held.keys():
        codes.add("missing_tensor")
    base = Base(held, {name: kind for name, kind in base.kinds.items() if f"{name}.weight" in held})
    if checkpoint := request.get("adapter_checkpoint"):
        files = {name.removeprefix(f"{FOLDER}/"): data for name, data in made.files.items() if "/" in name}
        stage = {name.removeprefix(f"{FOLDER}/"): kind for name, kind in made.stage.items() if "/" in name}
        codes |= audit_source(Draft(checkpoint, files, stage=stage), "manifest")
        inside = checkpoint["fragments"]
    elif request.get("adapter_component") is None:
        return codes | peft_rules.audit_folder(made, base)
    return codes | peft_rules.audit_adapter(made, base, _by_key(inside))


def _by_key(fragments: Sequence[Record]) -> dict[str, TensorInfo]:
    return {f["fqn"]: TensorInfo(tuple(f["global_shape"]), f["dtype"]) for f in fragments}
