"""A case: a request plus the expected answer."""

import io
import json
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.operations import REQUEST_FILE
from shardcheck.contract.text import clean, load_json
from shardcheck.tensors import tensorfile
from shardcheck.tensors.digests import describe, digest_bytes
from shardcheck.tensors.dtypes import Array

CASE_FILE = "case.json"
EXPECTED_FILE = "expected.safetensors"
INPUT_FOLDER = "input/"
_compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


@dataclass(frozen=True, kw_only=True)
class Case:
    """Whole and in memory, whether it was loaded from a folder or generated."""

    id: str
    operation: str
    grade: str
    purpose: str
    features: tuple[str, ...]
    # The files that an implementation gets, request.json among them.
    inputs: Mapping[str, bytes] = field(repr=False)
    tensors: Mapping[str, Array] = field(default_factory=dict, repr=False)
    facts: Mapping[str, Any] = field(default_factory=dict)
    codes: tuple[str, ...] = ()
    twin: str | None = None
    stage: Mapping[str, str] = field(default_factory=dict)
    profile: str | None = None
    recipe: str | None = None
    folder: Path | None = None
    # Of its case.json, which pins its other files.
    digest: str = ""
    # For a case whose files and answer are made when it is run: its defect, and their digests.
    deferred: Mapping[str, Any] = field(default_factory=dict)
    # Once they are made: sets of whole tensors that tell the judge where an element came from.
    origins: Mapping[str, Mapping[str, Array]] = field(default_factory=dict, repr=False)
    # For the target `any`: the folder of mappings that the answer is held to.
    mapping: Path | None = None

    @property
    def family(self) -> str:
        return self.id.partition("/")[0]

    @property
    def needs_engine(self) -> bool:
        """It is judged by the logits of its answer."""
        return "logits" in self.features

    @property
    def request(self) -> Any:
        """A fresh copy each time."""
        return json.loads(self.inputs[REQUEST_FILE])


def load_case(folder: Path, trusted: str | None = None) -> Case:
    """Raises `InputError` if it is damaged. A case.json with the hash `trusted` needs no validation."""
    path = folder / CASE_FILE
    text = read_case_file(path)
    digest = digest_bytes(text)
    document = json.loads(text) if digest == trusted else load_json(path)
    if digest != trusted:
        schemas.validate(document, "case", path)
    files = {name: _read_listed(folder, name, sha256) for name, sha256 in document["files"].items()}
    inputs = {
        name.removeprefix(INPUT_FOLDER): data for name, data in files.items() if name.startswith(INPUT_FOLDER)
    }
    if unknown := document.get("stage", {}).keys() - inputs.keys():
        raise InputError(f"{path}: stage: {min(unknown)!r} is not an input file")
    expected = document["expected"]
    tensors = decode_tensors(files[EXPECTED_FILE], folder / EXPECTED_FILE) if EXPECTED_FILE in files else {}
    if digest != trusted and {name: describe(t) for name, t in tensors.items()} != expected.get(
        "tensors", {}
    ):
        raise InputError(f"{path}: expected.tensors: does not describe {EXPECTED_FILE}; the case is damaged")
    return Case(
        **{
            key: document.get(key)
            for key in ("id", "operation", "grade", "purpose", "twin", "profile", "recipe")
        },
        features=tuple(document["features"]),
        inputs=inputs,
        tensors=tensors,
        facts=expected.get("facts", {}),
        codes=tuple(expected.get("codes", ())),
        stage=document.get("stage", {}),
        deferred=document.get("deferred", {}),
        folder=folder,
        digest=digest,
    )


def case_files(case: Case) -> dict[str, bytes]:
    """The contents of its folder: what `load_case` reads."""
    files = {INPUT_FOLDER + name: data for name, data in sorted(case.inputs.items())}
    if case.tensors:
        files[EXPECTED_FILE] = tensorfile.encode(case.tensors)
    expected = (
        {"codes": case.codes}
        if case.codes
        else {"tensors": {n: describe(t) for n, t in sorted(case.tensors.items())}}
    )
    optional = {"profile": case.profile, "recipe": case.recipe, "twin": case.twin, "stage": case.stage}
    optional["deferred"] = case.deferred
    document = {
        "version": 1,
        **{key: getattr(case, key) for key in ("id", "operation", "grade", "purpose", "features")},
        **{key: value for key, value in optional.items() if value},
        "files": {name: digest_bytes(data) for name, data in files.items()},
        "expected": {**expected, **({"facts": case.facts} if case.facts else {})},
    }
    return {CASE_FILE: format_json(document), **files}


def format_json(document: Mapping[str, Any]) -> bytes:
    """One record a line: small, and still readable in a diff."""
    return (_format(document, 0) + "\n").encode()


def read_case_file(path: str | Path) -> bytes:
    """Text is cleaned, so that a case survives an editor or a checkout on Windows."""
    try:
        # A run reads thousands, and pathlib would take longer than the reading.
        if not stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116
            raise InputError(f"{path}: is not a regular file; the case is damaged")
        with io.FileIO(path) as file:
            data = file.readall()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); the case is damaged") from error
    return clean(data) if str(path).endswith((".json", ".toml")) else data


def decode_tensors(data: bytes, path: Path) -> dict[str, Array]:
    try:
        return tensorfile.decode(data, str(path))
    except Refusal as refusal:
        raise InputError(f"{refusal}; the case is damaged") from refusal


def _read_listed(folder: Path, name: str, sha256: str) -> bytes:
    if "\\" in name or "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise InputError(f"{folder / CASE_FILE}: files: {name!r} is not a plain path inside the case")
    data = read_case_file(f"{folder}/{name}")
    if digest_bytes(data) != sha256:
        raise InputError(
            f"{folder / name}: does not have the hash that {CASE_FILE} lists; the case is damaged"
        )
    return data


def _format(value: Any, depth: int) -> str:
    is_table = isinstance(value, dict) and (depth < 2 or (depth == 2 and _all_records(value.values())))
    if value and is_table:
        lines, brackets = (
            [f"{json.dumps(key)}:{_format(item, depth + 1)}" for key, item in value.items()],
            "{}",
        )
    elif isinstance(value, list) and depth == 1:
        lines, brackets = [*map(_compact, value)], "[]"
        if len(whole := f"[{','.join(lines)}]") <= 100:
            return whole
    else:
        return _compact(value)
    indent = "\n" + " " * depth
    return f"{brackets[0]}{indent} " + f",{indent} ".join(lines) + indent + brackets[1]


def _all_records(values: Any) -> bool:
    return all(isinstance(value, dict) and "sha256" in value for value in values)
