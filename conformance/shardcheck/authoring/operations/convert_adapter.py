"""Drafts a `convert_adapter` case from its recipe: the inputs, and the oracle's answer or codes."""

from contextlib import suppress
from typing import Any

from shardcheck.authoring.adapters import damage, llama, peft_making, peft_rules
from shardcheck.authoring.defect_kinds import Kinds
from shardcheck.authoring.draft import Draft, merged
from shardcheck.authoring.oracle import Record
from shardcheck.contract.errors import Refusal
from shardcheck.corpus import peft_sites
from shardcheck.tensors import tensorfile

SCHEMA = "recipe-convert_adapter"


def draft(body: Record, defect: Record | None) -> Draft:
    sizes = {"architecture": "llama", **body["base"]}
    adapter = peft_making.make_adapter(body["adapter"], llama.hf_base(sizes))
    request = {"version": 1, "operation": "convert_adapter", "adapter": peft_rules.FOLDER, "base": sizes}
    made = Draft(request, adapter.folder(), llama.converted_deltas(adapter, sizes))
    kinds = Kinds(damage.defect)

    @kinds("structure")
    def remake_adapter(made: Draft, config: dict[str, Any]) -> None:
        """A sound PEFT adapter with these changes to its config, which GGUF may be unable to hold."""
        table = merged(body["adapter"], {"config": config})
        made.files = peft_making.make_adapter(table, llama.hf_base(sizes)).folder()

    return damage.finish(made, defect, _audit, kinds)


def _audit(made: Draft) -> set[str]:
    sizes = made.request["base"]
    base, config = llama.hf_base(sizes), peft_rules.stored_config(made)
    codes = peft_rules.audit_folder(made, base)
    if config is None:
        return codes
    with suppress(KeyError, Refusal):
        stored = tensorfile.decode(made.files[peft_rules.WEIGHTS_PATH])
        if config.get("use_dora") or not all(".lora_" in key for key in stored):
            codes.add("invalid_document")
    if not {llama.gguf_name(site.name) for site in peft_sites.sites(config, base)} <= {
        *llama.gguf_weights(sizes)
    }:
        codes.add("missing_tensor")
    return codes
