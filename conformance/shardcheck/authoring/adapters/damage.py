"""Changes to an adapter's files, beside those in `authoring.defects`. The audits decide what they earn.

`file` and `tensor` are patterns. A change to an artifact's tensors renews its manifest, unless `reseal`
is false. A kind's docstring is its row in docs/reference/adapters.md.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np

from shardcheck.authoring import defects
from shardcheck.authoring.adapters import artifact_making as making
from shardcheck.authoring.adapters import exact
from shardcheck.authoring.adapters.peft_rules import CONFIG_PATH
from shardcheck.authoring.defect_kinds import Kinds
from shardcheck.authoring.draft import Draft, merged
from shardcheck.authoring.oracle import Record
from shardcheck.authoring.tensors import expand
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.text import suggestion
from shardcheck.tensors import gguffile, tensorfile
from shardcheck.tensors.dtypes import NUMPY, Array, DType

defect = Kinds(defects.defect)
_MANIFEST = f"{making.PREFIX}manifest"


def finish(
    made: Draft, fault: Record | None, audit: Callable[[Draft], set[str]], kinds: Kinds = defect
) -> Draft:
    """Make sure that a draft is valid, and then give it the recipe's defect, if any."""
    if codes := audit(made):
        raise InputError(f"without any defect, the input would be refused: {', '.join(sorted(codes))}")
    if fault:
        made.grade = _apply(kinds, made, fault)
        made.codes = audit(made)
    return made


@defect("structure")
def drop_tensor(draft: Draft, tensor: str, file: str | None = None, reseal: bool = True) -> None:
    """Leave the matching tensors out."""
    with _opened(draft, file, reseal) as (_, tensors):
        for name in _matching(tensors, tensor, "tensor"):
            del tensors[name]


@defect("structure")
def add_tensor(
    draft: Draft, tensor: str, shape: list[int], file: str | None = None, reseal: bool = True
) -> None:
    """Add tensors of their neighbours' dtype. In the name, `{A,B}` stands for two."""
    with _opened(draft, file, reseal) as (_, tensors):
        dtype = next((array.dtype for array in tensors.values()), np.float32)
        tensors |= {name: exact.quarters(name, _shape(shape)).astype(dtype) for name in expand(tensor)}


@defect("structure")
def rename_tensors(draft: Draft, old: str, new: str, file: str | None = None) -> None:
    """Replace text in the tensors' names."""
    with _opened(draft, file) as (_, tensors):
        for name in _matching(tensors, f"*{old}*", "tensor"):
            tensors[name.replace(old, new, 1)] = tensors.pop(name)


@defect("structure")
def resize_tensor(
    draft: Draft, tensor: str, shape: list[int], file: str | None = None, reseal: bool = True
) -> None:
    """Store the same values, repeated or cut to fit, under another shape."""
    with _opened(draft, file, reseal) as (_, tensors):
        for name in _matching(tensors, tensor, "tensor"):
            tensors[name] = np.resize(tensors[name], _shape(shape))


@defect("structure")
def cast_tensor(draft: Draft, tensor: str, dtype: DType, file: str | None = None) -> None:
    """Cast the matching tensors."""
    with _opened(draft, file) as (_, tensors):
        for name in _matching(tensors, tensor, "tensor"):
            tensors[name] = tensors[name].astype(np.float64).astype(NUMPY[dtype])


@defect("integrity")
def set_last_element(draft: Draft, tensor: str, value: float, file: str | None = None) -> None:
    """Overwrite the last element of the matching tensors, and renew no hash."""
    with _opened(draft, file, reseal=False) as (_, tensors):
        for name in _matching(tensors, tensor, "tensor"):
            tensors[name] = tensors[name].copy()
            tensors[name].reshape(-1)[-1:] = value


@defect("structure")
def edit_metadata(
    draft: Draft, file: str | None = None, set: dict[str, Any] | None = None, remove: tuple[str, ...] = ()
) -> None:
    """Change a file's metadata; `remove` holds patterns. In GGUF, an integer is stored as UINT32."""
    with _opened(draft, file, reseal=False) as (metadata, _):
        for key in [key for pattern in remove for key in _matching(metadata, pattern, "key")]:
            del metadata[key]
        metadata |= set or {}


@defect("structure")
def edit_manifest(
    draft: Draft,
    file: str,
    set: dict[str, Any] | None = None,
    remove: tuple[str, ...] = (),
    header: dict[str, str] | None = None,
    style: Literal["canonical", "spaced", "unsorted", "escaped"] = "canonical",
) -> None:
    """Change the JSON in the matching artifacts or conditioning file, and renew its hash.

    Tables in `set` merge, and `remove` holds patterns such as `tensors/weight`. `header` changes the
    metadata around the manifest, and `style` its spelling.
    """
    for name in _matching(draft.files, file, "file"):
        with _opened(draft, name, reseal=False) as (metadata, _):
            key = _matching(metadata, _MANIFEST if _MANIFEST in metadata else "conditioning", "key")[0]
            document = _edited(json.loads(metadata[key]), set or {}, remove)
            text = json.dumps(
                dict(sorted(document.items(), reverse=style == "unsorted")),
                sort_keys=style != "unsorted",
                ensure_ascii=style == "escaped",
                separators=None if style == "spaced" else (",", ":"),
            )
            metadata |= making.sealed(text) if key == _MANIFEST else {key: text}
            metadata |= {making.PREFIX + field: value for field, value in (header or {}).items()}


@defect("structure")
def edit_config(draft: Draft, set: dict[str, Any] | None = None, remove: tuple[str, ...] = ()) -> None:
    """Change adapter_config.json, and not the tensors."""
    config = json.loads(draft.files[_matching(draft.files, CONFIG_PATH, "file")[0]])
    draft.files[CONFIG_PATH] = (json.dumps(_edited(config, set or {}, remove)) + "\n").encode()


@defect("integrity")
def replace_file(draft: Draft, file: str, text: str) -> None:
    """Put this text in a file's place."""
    draft.files |= dict.fromkeys(_matching(draft.files, file, "file"), text.encode())


def _apply(kinds: Kinds, draft: Draft, change: Record) -> str:
    # The general defects expect a fragment manifest, which most adapter requests are not.
    absent = {"files", "fragments", "targets"} - draft.request.keys()
    draft.request |= {key: [] for key in absent}
    grade = kinds.apply(draft, change)
    for key in absent:
        del draft.request[key]
    return grade


@contextmanager
def _opened(
    draft: Draft, file: str | None, reseal: bool = True
) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
    """Without `file`, the PEFT weights, the GGUF or the `te_adapter`: whichever the case has."""
    names = [
        name for name in draft.files if name.endswith((".gguf", "adapter.safetensors", "_model.safetensors"))
    ]
    name = _matching(draft.files, file, "file")[0] if file else _matching(names, "*", "file")[0]
    data = draft.files[name]
    try:
        is_gguf = name.endswith(".gguf")
        metadata, tensors = (
            gguffile.decode(data) if is_gguf else (tensorfile.metadata(data), tensorfile.decode(data))
        )
        yield metadata, tensors
        if reseal and _MANIFEST in metadata:
            manifest = json.loads(metadata[_MANIFEST]) | {"tensors": making.entries(tensors)}
            metadata |= making.sealed(making.canonical(manifest))
        draft.files[name] = (
            gguffile.encode(metadata, tensors) if is_gguf else tensorfile.encode(tensors, metadata)
        )
    except (Refusal, ValueError, TypeError) as error:
        raise InputError(f"{name!r} cannot be changed in this way: {error}") from error


def _matching(names: Iterable[str], pattern: str, what: str) -> list[str]:
    names = list(names)
    if found := [name for name in names if fnmatchcase(name, pattern)]:
        return found
    raise InputError(f"no {what} matches {pattern!r}{suggestion(pattern, names)}")


def _edited(document: Mapping[str, Any], changes: Mapping[str, Any], remove: Iterable[str]) -> dict[str, Any]:
    result = merged(document, changes)
    for path in remove:
        parent, _, pattern = path.rpartition("/")
        table = result.get(parent) if parent else result
        if not isinstance(table, dict):
            raise InputError(f"remove: there is no table {parent!r}")
        for key in _matching(table, pattern, "key"):
            del table[key]
    return result


def _shape(sizes: list[int]) -> tuple[int, ...]:
    if min(sizes, default=0) < 0:
        raise InputError("shape: sizes cannot be negative")
    exact.check_size("shape", tuple(sizes))
    return tuple(sizes)
