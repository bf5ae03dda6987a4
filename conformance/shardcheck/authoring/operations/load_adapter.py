"""Drafts a `load_adapter` case from its recipe: the inputs, and the oracle's answer or codes."""

from shardcheck.authoring.adapters import damage, llama, peft_making, peft_rules
from shardcheck.authoring.adapters.artifact_audit import audit_pair
from shardcheck.authoring.adapters.artifact_making import draft_pair
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.oracle import Record
from shardcheck.authoring.tensors import build_model
from shardcheck.corpus import peft_sites

SCHEMA = "recipe-load_adapter"


def draft(body: Record, defect: Record | None) -> Draft:
    make, audit = {
        "peft": (_draft_peft, _audit_peft),
        "gguf": (llama.draft_gguf, llama.audit_gguf),
        "artifact": (draft_pair, audit_pair),
    }[body["container"]]
    made = make(body)
    made.request = {"version": 1, "operation": "load_adapter", "container": body["container"], **made.request}
    return damage.finish(made, defect, audit)


def _draft_peft(body: Record) -> Draft:
    base = peft_making.describe_base(build_model(body["tensors"]).arrays, body.get("kinds", {}))
    adapter = peft_making.make_adapter(body["adapter"], base)
    request = {
        "adapter": peft_rules.FOLDER,
        "modules": base.kinds,
        "base_shapes": {name: list(shape) for name, shape in base.shapes.items()},
        "base_dtype": body["adapter"].get("dtype", "float32"),
    }
    return Draft(request, adapter.folder(), peft_making.loaded(adapter))


def _audit_peft(made: Draft) -> set[str]:
    shapes = {name: tuple(shape) for name, shape in made.request["base_shapes"].items()}
    return peft_rules.audit_folder(made, peft_sites.Base(shapes, made.request["modules"]))
