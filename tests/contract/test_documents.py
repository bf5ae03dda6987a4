import copy
import json
import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from shardcheck.authoring.audit import audit_document
from shardcheck.authoring.draft import Draft
from shardcheck.contract import limits, schemas
from shardcheck.contract.data import SCHEMAS
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.text import load_toml, parse_json, printable, read_document
from shardcheck.layouts.fragments import ReshardDocument, parse
from tests.helpers import cases_of

REQUEST = cases_of({"tensors": {"w": [2, 3]}})[0].request
for informative in ("source_layout", "target_layout"):
    del REQUEST[informative]


def paths(value, prefix=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*prefix, key)
        yield from paths(child, (*prefix, key))


def code_of(action):
    try:
        action()
    except Refusal as refusal:
        return refusal.code
    return None


@settings(max_examples=400)
@given(
    st.sampled_from(list(paths(REQUEST))),
    st.sampled_from([..., None, -1, 0, 2, 2.0, 2**63, True, "", "x", [], [1], {}]),
)
def test_the_fast_parser_agrees_with_the_schema(path, value):
    parent = document = copy.deepcopy(REQUEST)
    for key in path[:-1]:
        parent = parent[key]
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    assert {code_of(lambda: parse(document, ReshardDocument))} == (audit_document(Draft(document)) or {None})


@pytest.mark.parametrize("path", sorted(SCHEMAS.glob("*.json")), ids=lambda path: path.name)
def test_every_schema_is_valid_and_says_its_version(path):
    schema = json.loads(path.read_bytes())
    Draft202012Validator.check_schema(schema)
    assert re.search(r"version \d|\.v\d", schema["title"])
    assert schema["description"]


def test_a_newer_version_is_named_before_its_unknown_keys():
    with pytest.raises(InputError, match=r"f\.toml: version: 2 is not supported"):
        schemas.validate({"version": 2, "grid": 1}, "layout", "f.toml")


def test_limits_are_refused_before_much_is_allocated(tmp_path, monkeypatch):
    huge = tmp_path / "huge.json"
    with huge.open("wb") as file:
        file.truncate(limits.MAX_DOCUMENT_BYTES + 1)
    monkeypatch.setattr(limits, "MAX_FRAGMENTS", 10_000)
    many = b'{"fragments":[' + b'{"fragment_id":"a"},' * 20_000 + b"{}]}"
    deep = b"[" * 100_000
    tracemalloc.start()
    codes = [
        code_of(lambda: read_document(huge)),
        code_of(lambda: parse_json(many)),
        code_of(lambda: parse_json(deep)),
    ]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert codes == ["limit_exceeded"] * 3
    assert peak < 1_000_000


def test_brackets_in_strings_are_not_nesting():
    assert parse_json(json.dumps(['\\"' + "[" * 500, ""]).encode()) == ['\\"' + "[" * 500, ""]
    assert code_of(lambda: parse_json(b"[" * limits.MAX_NESTING + b"]" * limits.MAX_NESTING)) is None


def test_rank_has_a_limit():
    document = copy.deepcopy(REQUEST)
    document["targets"][0]["global_shape"] = [1] * (limits.MAX_RANK + 1)
    assert code_of(lambda: parse(document, ReshardDocument)) == "limit_exceeded"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "f.toml").write_bytes('a = "é"\r\nb = 2\r\n'.encode(encoding))
    assert load_toml(tmp_path / "f.toml") == {"a": "é", "b": 2}


def test_a_legacy_encoding_is_named_and_not_guessed(tmp_path):
    (tmp_path / "f.toml").write_bytes('b = 2\na = "é"'.encode("latin-1"))
    with pytest.raises(InputError, match="line 2 is not UTF-8"):
        load_toml(tmp_path / "f.toml")


def test_control_characters_are_shown_and_not_obeyed():
    assert printable("é\x1b[2J\u202e\n") == "é\\x1b[2J\\u202e\\n"


def test_a_toml_error_shows_what_an_editor_hides(tmp_path):
    (tmp_path / "layout.toml").write_text("[mesh]\ntp =\N{NO-BREAK SPACE}3\n", encoding="utf-8")
    with pytest.raises(InputError, match=re.escape(r"'tp =\xa03'")):
        load_toml(tmp_path / "layout.toml")
