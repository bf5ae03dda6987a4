"""Which files of a Hugging Face folder hold the model, and whether its index is true."""

import re
from collections.abc import Collection, Mapping

from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.contract.errors import Refusal

# A variant, such as fp16, may be named before or after `index`, and before or after a file's number.
INDEX = r"(?!\._)(.*?)(\.(?:safetensors|bin|pth?|h5|msgpack))(\.[^.]+)?\.index(\..+)?\.json"
_NUMBERED = re.compile(
    r"(?P<stem>.*)-(?P<number>\d{1,6})-of-(?P<count>\d{1,6})(?P<suffix>(\.\w+)+)", re.DOTALL
)
# What marks a second copy that publishers put beside a model: in another precision, or with their own names.
_VARIANT = re.compile(r"^consolidated|\.(?:fp8|fp16|bf16|fp32|ema|non_ema)(?=[.-])")


def is_index(name: str) -> bool:
    return bool(re.fullmatch(INDEX, name, re.DOTALL))


def series_of(name: str) -> str:
    """For a numbered file or an index, the name that the weights would have in one file."""
    if found := re.fullmatch(INDEX, name, re.DOTALL):
        stem, suffix, before, after = found.groups("")
        return stem + before + after + suffix
    found = _NUMBERED.fullmatch(name)
    return found["stem"] + found["suffix"] if found else name


def variant_of(name: str) -> str:
    """Empty, unless the file belongs to a second copy."""
    return "".join(_VARIANT.findall(series_of(name)))


def read_index(source: SourceFolder, name: str) -> dict[str, str]:
    """The file of each tensor."""
    path, document = source.file(name).path, source.file(name).json()
    weight_map = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(weight_map, dict) or not all(isinstance(file, str) for file in weight_map.values()):
        raise Refusal(f"{path}: weight_map: must map each tensor to a file name", "invalid_document")
    listed = set(weight_map.values())
    for file in sorted(listed - set(source.names)):
        raise Refusal(f"{path}: lists {file!r}, which is missing from the folder", "missing_file")
    for other in source.names:
        if other not in listed and series_of(other) == series_of(name) and not is_index(other):
            raise Refusal(
                f"{path}: is stale: it does not list {other!r}, which lies beside it", "unexpected_file"
            )
    return weight_map


def check_index(
    source: SourceFolder, name: str, index: Mapping[str, str], held: Mapping[str, Collection[str]]
) -> None:
    """`held` has the tensors of each file."""
    stale = f"{source.root / name}: is stale"
    for tensor, file in index.items():
        if tensor not in held[file]:
            raise Refusal(f"{stale}: it puts {tensor!r} in {file!r}, which lacks it", "missing_tensor")
    for file, tensors in held.items():
        for tensor in tensors:
            if index.get(tensor) != file:
                raise Refusal(f"{stale}: it does not say that {file!r} holds {tensor!r}", "unexpected_file")


def check_series(source: SourceFolder, names: Collection[str]) -> None:
    """Without an index, only names such as model-00001-of-00003 can show that a file is missing."""
    series: dict[str, list[re.Match[str] | None]] = {}
    for name in names:
        series.setdefault(series_of(name), []).append(_NUMBERED.fullmatch(name))
    for plain, members in series.items():
        numbered = [member for member in members if member]
        if len({member["count"] if member else None for member in members}) > 1:
            raise Refusal(f"{source.root}: holds files of two saves of {plain!r}", "unexpected_file")
        if numbered and len(numbered) < int(numbered[0]["count"]):
            first, present = numbered[0], {int(member["number"]) for member in numbered}
            absent = str(min(set(range(1, len(present) + 2)) - present)).zfill(len(first["number"]))
            name = f"{first['stem']}-{absent}-of-{first['count']}{first['suffix']}"
            raise Refusal(f"{source.root / name}: is missing", "missing_file")
