"""An implementation of `reshard`, statements aside, in Python's standard library.

    pytest --impl="cmd:python3 examples/stdlib_impl.py"

The protocol is `main` and `answer`, at the end. The rest moves one element at a time, to be easy to follow.
It checks the bytes that it reads but trusts the layout, so it declares the grades `values` and `integrity`.
"""

import hashlib
import itertools
import json
import math
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

Record = dict[str, Any]
Index = tuple[int, ...]

# Each dtype's name in a safetensors header, and its size in bytes.
DTYPES = {
    **{f"int{bits}": (f"I{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"U{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (f"F{bits}", bits // 8) for bits in (16, 32, 64)},
    **{"bool": ("BOOL", 1), "bfloat16": ("BF16", 2), "complex64": ("C64", 8)},
    **{"float8_e4m3fn": ("F8_E4M3", 1), "float8_e5m2": ("F8_E5M2", 1)},
}


class Refused(Exception):
    """Its arguments are a refusal code and a message."""


def require(condition: object, code: str, message: str) -> None:
    if not condition:
        raise Refused(code, message)


def sha256(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def indices(offset: list[int], extent: list[int]) -> list[Index]:
    return list(itertools.product(*(range(a, a + n) for a, n in zip(offset, extent, strict=True))))


def placement(part: Record) -> tuple[list[int], dict[Index, int]]:
    """A fragment's or target's stored shape, and where each of its elements lies in that storage."""
    held, extent = indices(part["element_offset"], part["element_extent"]), part["element_extent"]
    if part.get("flat_range"):
        held = held[slice(*part["flat_range"])]
        extent = [len(held)]
    before, after = part["padding"]["before"], part["padding"]["after"]
    shape = [sum(sizes) for sizes in zip(before, extent, after, strict=True)]
    slots = {index: slot for slot, index in enumerate(indices([0] * len(shape), shape))}
    return shape, {
        element: slots[index] for element, index in zip(held, indices(before, extent), strict=True)
    }


def read_safetensors(name: str, data: bytes) -> dict[str, bytes]:
    start = 8 + int.from_bytes(data[:8], "little")
    try:
        header = json.loads(data[8:start])
        spans = {key: entry["data_offsets"] for key, entry in header.items() if key != "__metadata__"}
    except (ValueError, KeyError) as error:
        raise Refused("corrupt_file", f"{name} has no safetensors header") from error
    end = max((stop for _, stop in spans.values()), default=0)
    require(start + end == len(data), "corrupt_file", f"{name} is not as long as its header says")
    return {key: data[start + first : start + stop] for key, (first, stop) in spans.items()}


def write_safetensors(path: Path, tensors: dict[str, tuple[str, list[int], bytes]]) -> None:
    header, end = {}, 0
    for key, (dtype, shape, data) in tensors.items():
        header[key] = {"dtype": DTYPES[dtype][0], "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(t[2] for t in tensors.values()))


def read_files(request: Record, root: Path) -> dict[str, dict[str, bytes]]:
    files = {}
    for entry in request["files"]:
        name, path = entry["name"], root / entry["name"]
        require(path.exists(), "missing_file", name)
        require(path.is_file() and not path.is_symlink(), "not_a_regular_file", name)
        data = path.read_bytes()
        require((len(data), sha256(data)) == (entry["size"], entry["sha256"]), "digest_mismatch", name)
        if name.endswith(".safetensors") or any(f["payload_file"] == name for f in request["fragments"]):
            files[name] = read_safetensors(name, data)
    for path in root.glob("*.safetensors"):
        require(path.name in files, "unexpected_file", path.name)
    return files


def read_elements(request: Record, root: Path) -> dict[str, dict[Index, bytes]]:
    files = read_files(request, root)
    elements: dict[str, dict[Index, bytes]] = defaultdict(dict)
    tied: dict[str, dict[Index, bytes]] = defaultdict(dict)
    for fragment in request["fragments"]:
        name, tie = fragment["fragment_id"], fragment["tie_group_id"]
        data = files.get(fragment["payload_file"], {}).get(fragment["payload_key"])
        if data is None:
            raise Refused("missing_tensor", name)
        size = DTYPES[fragment["dtype"]][1]
        held = {
            index: data[slot * size : (slot + 1) * size] for index, slot in placement(fragment)[1].items()
        }
        require(
            fragment["fragment_digest"] in (None, sha256(b"".join(held.values()))), "digest_mismatch", name
        )
        for index, value in held.items():
            require(
                elements[fragment["logical_tensor_id"]].setdefault(index, value) == value,
                "replica_mismatch",
                name,
            )
            require(tie is None or tied[tie].setdefault(index, value) == value, "tie_mismatch", name)
    return elements


def reshard(request: Record, root: Path, output: Path) -> None:
    elements = read_elements(request, root)
    result = {}
    for target in request["targets"]:
        shape, slots = placement(target)
        stored = [bytes(DTYPES[target["dtype"]][1])] * math.prod(shape)
        for element, slot in slots.items():
            stored[slot] = elements[target["logical_tensor_id"]][element]
        result[target["payload_key"]] = target["dtype"], shape, b"".join(stored)
    write_safetensors(output / "result.safetensors", result)


def answer(message: Record) -> Record:
    if message["op"] == "hello":
        return {
            "protocol": 1,
            "name": "stdlib",
            "version": "1",
            "operations": ["reshard"],
            "grades": ["values", "integrity"],
        }
    root = Path(message["input"])
    request = json.loads((root / "request.json").read_bytes())
    if request["statements"]:
        return {"status": "unsupported", "message": "statements"}
    try:
        reshard(request, root, Path(message["output"]))
    except Refused as refused:
        return {"status": "refused", "code": refused.args[0], "message": refused.args[1]}
    return {"status": "ok"}


def main() -> None:
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
