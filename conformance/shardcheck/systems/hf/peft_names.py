"""The names in a state dict that PEFT has wrapped."""

import re
from collections.abc import Mapping

from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.models.adapter import PREFIX, stored_name
from shardcheck.systems.hf.hub_names import ADAPTER_COMPONENT

_OF_BASE = re.compile(r"\.(base_layer|original_module)(?=\.)")
_OF_ADAPTER = re.compile(
    r"(?P<module>.+)\.(?P<kind>lora_(embedding_)?[AB]|lora_magnitude_vector|modules_to_save)"
    r"\.(?P<adapter>[^.]+)(?P<leaf>\..+)?"
)


def unwrapped(name: str) -> str:
    """The name that a tensor of the base has without PEFT."""
    return _OF_BASE.sub("", name)


def in_adapter_file(checkpoint: Checkpoint) -> dict[str, str]:
    """From stored names to `adapter/KEY`, for an adapter's own file that lies beside the base's."""
    tensors = checkpoint.tensors.items()
    return {
        name: PREFIX + name for name, each in tensors if each.fragments[0].component_id == ADAPTER_COMPONENT
    }


def adapter_names(names: Mapping[str, str], prefix: str) -> dict[str, str]:
    """From stored names, each given with its plain one, to `adapter/KEY`, with the key that PEFT would save.

    Empty if there are several adapters, which then stay unknown tensors.
    """
    found = {
        stored: match
        for stored, name in names.items()
        if ("lora_" in name or "modules_to_save" in name) and name.startswith(prefix)
        if (match := _OF_ADAPTER.fullmatch(name.removeprefix(prefix)))
    }
    if len({match["adapter"] for match in found.values()}) > 1:
        return {}
    return {stored: stored_name(_key(match)) for stored, match in found.items()}


def _key(match: re.Match[str]) -> str:
    module, kind, leaf = match["module"], match["kind"], match["leaf"] or ""
    if kind == "modules_to_save":
        return module + leaf
    return f"{module}.{kind}" + leaf * (kind != "lora_magnitude_vector")
