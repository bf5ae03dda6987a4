"""Drawing one defect for a valid request."""

from collections.abc import Mapping
from typing import Any

from shardcheck.strategies.choices import Choices


def draw_defect(choose: Choices, request: Mapping[str, Any], grade: str) -> dict[str, Any]:
    """Some leave the request valid, such as dropping an empty fragment. The caller discards those."""
    fragment = choose.pick(sorted(request["fragments"], key=lambda fragment: fragment["fragment_id"]))
    if grade == "integrity":
        return choose.pick(_damaged_bytes(choose, fragment))
    target = choose.pick(sorted(request["targets"], key=lambda target: target["payload_key"]))
    return choose.pick(_impossible_layouts(choose, fragment, target))


def _damaged_bytes(choose: Choices, fragment: Mapping[str, Any]) -> list[dict[str, Any]]:
    file = fragment["payload_file"]
    flip = {"kind": "flip_bit", "fragment": fragment["fragment_id"], "element": choose.pick([0, -1])}
    return [
        flip,
        flip | {"reseal": "file"},
        flip | {"reseal": "all"},
        {"kind": "missing_file", "file": file},
        {"kind": "truncate_file", "file": file},
        {"kind": "truncate_file", "file": file, "reseal": True},
        {"kind": "extra_file", "file": "stale.safetensors", "copy_of": file},
        {"kind": "special_file", "file": file, "become": "symlink"},
    ]


def _impossible_layouts(
    choose: Choices, fragment: Mapping[str, Any], target: Mapping[str, Any]
) -> list[dict[str, Any]]:
    this, wanted = (
        {"fragment": fragment["fragment_id"]},
        {"kind": "edit_target", "target": target["payload_key"]},
    )
    other_dtype = "int32" if target["dtype"] == "float32" else "float32"
    return [
        {"kind": "drop_fragment", **this},
        {"kind": "duplicate_fragment", **this},
        {"kind": "drop_payload", **this},
        {"kind": "reshape_payload", **this, "shape": _nudged(choose, fragment["local_shape"])},
        {
            "kind": "edit_fragment",
            **this,
            "set": {"element_offset": _nudged(choose, fragment["element_offset"])},
        },
        {"kind": "edit_fragment", **this, "set": {"global_shape": _nudged(choose, fragment["global_shape"])}},
        wanted | {"set": {"global_shape": _nudged(choose, target["global_shape"])}},
        wanted | {"set": {"element_offset": _nudged(choose, target["element_offset"])}},
        wanted | {"set": {"dtype": other_dtype}},
        wanted | {"set": {"logical_tensor_id": "unknown"}},
    ]


def _nudged(choose: Choices, sizes: list[int]) -> list[int]:
    axis = choose.number(0, len(sizes) - 1) if sizes else None
    return [size + (index == axis) for index, size in enumerate(sizes)]
