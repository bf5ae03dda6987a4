import codecs
import hashlib
import json
import os
import pickle
import shutil
import tracemalloc

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Dataset

from shardcheck import Refusal
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.corpus.discovery import find_cases
from shardcheck.corpus.staging import stage_in
from shardcheck.impls.reference import Reference
from shardcheck.reference.tokens import TokenBlocks
from shardcheck.reference.tokens.documents import DatasetManifest, Sidecar, parse_document
from tests.helpers import CHECKOUT, cases_of, outcomes

CASES = CHECKOUT / "cases/blocks"
SHARD, SIDECAR = "train-0.safetensors", "train-0.sidecar.json"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(CASES / "worked-example/input", tmp_path / "data")


def plain(block):
    return {name: tensor.tolist() for group in block.values() for name, tensor in group.items()}


def edit_entry(folder, **fields):
    manifest = json.loads((folder / "MANIFEST.json").read_text())
    manifest["splits"]["train"]["files"][0].update(fields)
    (folder / "MANIFEST.json").write_text(json.dumps(manifest))


def refusal_of(folder, split="train"):
    with pytest.raises(Refusal) as caught:
        TokenBlocks(folder, split)
    return caught.value


def test_the_worked_example(folder):
    blocks = TokenBlocks(str(folder), "train")
    first, last = plain(blocks[0]), plain(blocks[-1])
    assert isinstance(blocks, Dataset) and len(blocks) == 5
    assert (first["P"], first["anchor"], first["labels"]) == (3, 4, [[5, 6, 7, 8, 9]])
    assert first["previous"] == [[4, 5, 6, 7, 8]]
    assert (last["P"], last["anchor"], last["labels"]) == (7, 8, [[9, -1, -1, -1, -1]])
    assert last["position_mask"] == [[True, False, False, False, False]]
    assert last["positions"] == [list(range(8))]
    assert last["previous"] == [[8, 0, 0, 0, 0]]
    masked = [last[name][0][1] for name in ("top_ids", "top_logp", "tail_mass")]
    assert masked == [[-1, -1], [-torch.inf, -torch.inf], 1]


def test_every_case_passes_with_an_expected_code_and_a_message_that_names_a_file():
    cases = find_cases(CASES)
    results = outcomes(Reference, cases)
    assert {outcome.verdict for outcome in results.values()} == {"pass"}
    messages = [results[case.id].message for case in cases if case.codes]
    assert len(messages) >= 40
    assert [text for text in messages if ".json: " not in text and ".safetensors: " not in text] == []


sequences = st.builds(lambda a, b: {"gen_start": a, "L": a + b}, st.integers(1, 7), st.integers(1, 7))
files = st.fixed_dictionaries(
    {"split": st.sampled_from(["train", "test"]), "sequences": st.lists(sequences, min_size=1, max_size=3)}
)


@settings(max_examples=60)
@given(st.lists(files, max_size=3), st.integers(1, 8), st.integers(1, 8), st.integers(1, 3))
def test_it_agrees_with_the_oracle(listed, window, slots, topk):
    listed = [*listed, {"sequences": [{"L": 5, "gen_start": 3}]}]
    cases = cases_of({"operation": "blocks", "W": window, "K": slots, "topk": topk, "file": listed})
    assert [outcome.verdict for outcome in outcomes(Reference, cases).values()] == ["pass"]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_give_the_same_blocks_after_the_parent_has_read_some(start_method):
    blocks = TokenBlocks(CASES / "several-files/input", "train")
    expected = [plain(block) for block in blocks]
    loader = DataLoader(blocks, batch_size=None, num_workers=2, multiprocessing_context=start_method)
    assert [plain(block) for block in loader] == expected


def test_neither_opening_nor_reading_loads_a_shard(tmp_path):
    file = {"sequences": [{"L": 1000, "gen_start": 998}, *[{"L": 6, "gen_start": 1}] * 100]}
    (case,) = cases_of({"operation": "blocks", "hidden": 4096, "K": 1, "W": 1, "file": [file]})
    folder = stage_in(tmp_path, case).input
    tracemalloc.start()
    blocks = TokenBlocks(folder, "train")
    shapes = {tuple(block["inputs"]["taps"].shape) for block in blocks}
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert shapes == {(1, 1, 8192)}
    assert max(peak, len(pickle.dumps(blocks))) < (folder / SHARD).stat().st_size / 10


def test_indexing(folder):
    blocks = TokenBlocks(folder, "train")
    assert plain(blocks[-5]) == plain(blocks[torch.tensor(0)]) == plain(blocks[0])
    for index in (5, -6):
        with pytest.raises(IndexError, match="the split has 5"):
            blocks[index]


def test_changing_a_block_changes_no_other(folder):
    blocks = TokenBlocks(folder, "train")
    block = blocks[0]
    before = plain(block)
    block["targets"]["labels"].zero_()
    block["inputs"]["taps"].zero_()
    assert block["targets"]["previous"].tolist() == before["previous"]
    assert plain(blocks[0]) == before


def test_a_relative_folder_outlasts_a_change_of_directory(folder, monkeypatch):
    monkeypatch.chdir(folder)
    blocks = TokenBlocks(".", "train")
    monkeypatch.chdir("/")
    assert plain(blocks[0])["P"] == 3


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"x"), "digest_mismatch"),
        (lambda path: path.write_bytes(b""), "corrupt_file"),
        (lambda path: path.unlink(), "missing_file"),
    ],
)
def test_a_shard_that_changes_after_opening_is_refused(folder, change, code):
    blocks = TokenBlocks(folder, "train")
    change(folder / SHARD)
    with pytest.raises(Refusal, match=SHARD) as caught:
        blocks[0]
    assert caught.value.code == code


@pytest.mark.parametrize("name", ["", "a\\b", "a\0", "\ud800", "sub/../../x", "{folder}/" + SHARD])
def test_unsafe_paths(folder, name):
    edit_entry(folder, file=name.format(folder=folder))
    assert refusal_of(folder).code in ("unsafe_path", "invalid_document")


def test_a_link_is_followed_only_inside_the_folder(folder, tmp_path):
    (folder / SHARD).rename(folder / "real")
    (folder / SHARD).symlink_to("real")
    (tmp_path / "link").symlink_to(folder)
    assert len(TokenBlocks(tmp_path / "link", "train")) == 5
    (folder / "real").rename(tmp_path / "real")
    (folder / "real").symlink_to("../real")
    assert refusal_of(folder).code == "unsafe_path"


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
@pytest.mark.parametrize("name", [SHARD, SIDECAR, "MANIFEST.json"])
def test_what_is_not_a_file_is_not_opened(folder, name, make):
    (folder / name).unlink()
    make(folder / name)
    assert refusal_of(folder).code == "not_a_regular_file"


def test_windows_text_is_read_but_a_sidecar_is_hashed_as_stored(folder):
    for name in ("MANIFEST.json", SIDECAR):
        (folder / name).write_bytes(codecs.BOM_UTF8 + (folder / name).read_bytes().replace(b"\n", b"\r\n"))
    assert "were its line endings changed?" in refusal_of(folder).message
    shutil.copy(CASES / "worked-example/input/MANIFEST.json", folder)
    edit_entry(folder, sidecar_sha256=hashlib.sha256((folder / SIDECAR).read_bytes()).hexdigest())
    assert len(TokenBlocks(folder, "train")) == 5


def test_a_misspelt_split_gets_a_suggestion(folder):
    assert "has no 'trian'; did you mean 'train'?" in refusal_of(folder, "trian").message


def alterations(value):
    """The document with one value replaced or removed, in every way."""
    yield from (None, True, -1, 0, 2**31, 1.0, "x", "A" * 64, "a" * 64 + "\n", [], {})
    if isinstance(value, dict):
        for key, item in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: altered} for altered in alterations(item))
    elif isinstance(value, list):
        yield from ([altered] for altered in alterations(value[0]))


def accepts(check, *arguments):
    try:
        check(*arguments)
    except (InputError, Refusal):
        return False
    return True


@pytest.mark.parametrize(
    ("name", "kind", "schema"),
    [("MANIFEST.json", DatasetManifest, "token-manifest"), (SIDECAR, Sidecar, "token-sidecar")],
)
def test_the_typed_documents_and_the_schemas_agree(folder, name, kind, schema):
    verdicts = set()
    for document in alterations(json.loads((folder / name).read_text())):
        typed = accepts(parse_document, json.dumps(document).encode(), kind, name)
        assert typed == accepts(schemas.validate, document, schema, name), document
        verdicts.add(typed)
    assert verdicts == {True, False}
