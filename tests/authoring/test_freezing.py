"""`shardcheck new`, `verify` and `index`."""

import json
import shutil
from pathlib import Path

import pytest

from shardcheck.authoring.freezing import freeze, reindex
from shardcheck.authoring.recipes import load_recipe
from shardcheck.authoring.verifying import verify
from shardcheck.contract.errors import InputError
from shardcheck.tensors.digests import digest_bytes
from tests.helpers import cli

RECIPE = """\
family = "mine"
purpose = "Rows change places."
tensors = { w = [4, 2] }
source = { mesh = { tp = 2 }, shard = [{ match = "*", dims = { tp = 0 } }] }
defect = { name = "gap", kind = "drop_fragment", fragment = "w@1" }
"""
WIDER = RECIPE.replace("[4, 2]", "[4, 3]")


@pytest.fixture
def recipe(tmp_path):
    def write(text=RECIPE, name="rows"):
        (tmp_path / f"{name}.toml").write_text(text)
        return load_recipe(tmp_path / f"{name}.toml")

    return write


@pytest.fixture
def corpus(tmp_path, recipe):
    freeze([recipe()], tmp_path / "corpus")
    return tmp_path / "corpus"


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_the_commands_work_with_spaces_accents_a_bom_and_crlf(tmp_path):
    source, out = tmp_path / "my rows.toml", tmp_path / "mes données"
    source.write_text(RECIPE, "utf-8-sig", newline="\r\n")
    made = cli("new", source, "--out", out)
    assert (made.returncode, made.stderr) == (0, "")
    assert f"{out}/mine/my-rows-gap  coverage_gap" in made.stdout
    assert "2 cases verified, 2 regenerated" in cli("verify", out).stdout

    shutil.rmtree(out / "mine" / "my-rows-gap")
    refused = cli("verify", out)
    assert refused.returncode == 2 and "makes mine/my-rows-gap, which is missing" in refused.stderr


def test_a_bad_recipe_gets_one_line_and_makes_no_folder(tmp_path):
    (tmp_path / "bad.toml").write_text(RECIPE.replace("source", "sorce"))
    done = cli("new", tmp_path / "bad.toml", "--out", tmp_path / "out")
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and str(tmp_path / "bad.toml") in line and "'source'" in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("text", [RECIPE, WIDER], ids=["same", "changed"])
def test_nothing_is_replaced_unasked(corpus, recipe, text):
    before = contents(corpus)
    with pytest.raises(InputError, match="already exists"):
        freeze([recipe(name="other"), recipe(text)], corpus)
    assert contents(corpus) == before


def test_force_replaces_a_case_whole(corpus, recipe):
    freeze([recipe(RECIPE.replace("tp = 2", "tp = 4"))], corpus, force=True)
    freeze([recipe(WIDER)], corpus, force=True)
    assert not (corpus / "mine/rows/input/rank-00003.safetensors").exists()
    assert verify(corpus)[1] == []


def test_a_recipe_can_gain_a_case_without_force(corpus, recipe):
    more = RECIPE.replace("defect = {", 'defect = [{ kind = "drop_payload", fragment = "w@0" }, {')
    assert [case.id for case in freeze([recipe(more.rstrip() + "]")], corpus)] == ["mine/rows-drop-payload"]
    assert verify(corpus)[1] == []


def test_a_bad_second_recipe_stops_the_first(corpus, recipe):
    before = contents(corpus)
    with pytest.raises(InputError, match="w@9"):
        freeze([recipe(name="good"), recipe(RECIPE.replace("w@1", "w@9"), "bad")], corpus)
    assert contents(corpus) == before


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", range(6))
def test_a_failure_at_any_move_puts_everything_back(corpus, recipe, monkeypatch, failure, step):
    before, rename, count = contents(corpus), Path.rename, iter(range(99))

    def failing(path, target):
        if next(count) == step:
            raise failure
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises((InputError, KeyboardInterrupt)):
        freeze([recipe(WIDER)], corpus, force=True)
    assert contents(corpus) == before
    assert not list(corpus.glob(".*"))


def test_a_checkout_with_windows_line_endings_verifies(corpus):
    for path in [*corpus.rglob("*.json"), *corpus.rglob("*.toml")]:
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert verify(corpus)[1] == []


def substitute(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def change_request_and_its_hashes(root):
    request = root / "mine/rows/input/request.json"
    old = digest_bytes(request.read_bytes())
    substitute(request, b'"rank":0', b'"rank":1')
    substitute(root / "mine/rows/case.json", old.encode(), digest_bytes(request.read_bytes()).encode())
    reindex(root)


def change_codes_and_index(root):
    substitute(root / "mine/rows-gap/case.json", b"coverage_gap", b"out_of_bounds")
    reindex(root)


def change_corpus_digest(root):
    index = json.loads((root / "index.json").read_text())
    (root / "index.json").write_text(json.dumps({**index, "digest": digest_bytes(b"")}))


PAYLOAD = "mine/rows/input/rank-00000.safetensors"
TAMPERING = {
    "payload": (lambda root: substitute(root / PAYLOAD, b"\x80?", b"\x81?"), "does not have the hash"),
    "golden": (
        lambda root: substitute(root / "mine/rows/expected.safetensors", b"\x80?", b"\x81?"),
        "expected.safetensors: does not have the hash",
    ),
    "deleted file": (lambda root: (root / PAYLOAD).unlink(), "cannot be read"),
    "added file": (lambda root: (root / "mine/rows/input/x").touch(), "is not a file of its case"),
    "schema": (
        lambda root: substitute(root / "mine/rows/case.json", b'"reshard"', b'"shard"'),
        "operation: ",
    ),
    "request and hashes": (change_request_and_its_hashes, "request.json: is not what rows.toml makes"),
    "codes and index": (change_codes_and_index, "case.json: is not what rows.toml makes"),
    "recipe": (lambda root: (root / "mine/rows.toml").write_text(WIDER), "is not what rows.toml makes"),
    "comment": (lambda root: (root / "mine/rows.toml").write_text(f"#\n{RECIPE}"), "does not match mine;"),
    "deleted recipe": (lambda root: (root / "mine/rows.toml").unlink(), "rows.toml: cannot be read"),
    "unused recipe": (lambda root: (root / "mine/new.toml").write_text(RECIPE), "no case comes from"),
    "deleted twin": (lambda root: shutil.rmtree(root / "mine/rows"), "makes mine/rows, which is missing"),
    "dropped defect": (
        lambda root: (root / "mine/rows.toml").write_text(RECIPE.partition("defect")[0]),
        "does not make this case",
    ),
    "renamed folder": (
        lambda root: (root / "mine/rows").rename(root / "mine/moved"),
        "does not match mine/moved",
    ),
    "corpus digest": (change_corpus_digest, "digest: the corpus has"),
}


@pytest.mark.parametrize("name", TAMPERING)
def test_verify_catches(corpus, name):
    tamper, message = TAMPERING[name]
    assert verify(corpus)[1] == []
    tamper(corpus)
    assert message in "\n".join(verify(corpus)[1])


def test_index_accepts_an_edited_comment(corpus):
    (corpus / "mine/rows.toml").write_text(f"# A comment.\n{RECIPE}")
    assert cli("index", corpus).returncode == 0
    assert verify(corpus)[1] == []


def test_an_empty_folder_does_not_verify(tmp_path):
    with pytest.raises(InputError, match="holds no case"):
        verify(tmp_path)
