"""A manifest is decoded in batches, however its text is laid out."""

import json

import pytest
import torch

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import locate
from shardcheck.contract.errors import Refusal
from shardcheck.layouts.fragments import parse
from shardcheck.systems.native import decoding
from shardcheck.systems.native.manifest import FolderManifest
from tests.checkpoints import samples


@pytest.fixture
def document(run, tmp_path):
    # These names look like the end of a fragment, and of the list.
    tensors = {name: torch.ones(6, 6) for name in ("embed.weight", "proj.weight", "a}, {b", "c}]}")}
    source = samples.save_single(tmp_path / "w.safetensors", tensors)
    run("reshard", source, tmp_path / "out", "--layout", samples.write_layout(tmp_path))
    return json.loads((tmp_path / "out/manifest.json").read_text())


@pytest.fixture(params=[7, 900, 2500, 2**22])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_BATCH_BYTES", request.param)

    def call(text, encoding="utf-8"):
        (tmp_path / "manifest.json").write_bytes(text.encode(encoding))
        return decoding.read_manifest(SourceFile(locate(tmp_path / "manifest.json")))

    return call


def test_batches_give_what_the_whole_text_does(document, read, monkeypatch):
    expected = parse(document, FolderManifest)
    assert read(json.dumps(document), "utf-16") == expected
    monkeypatch.setattr(decoding, "parse", None)
    for each in (document, dict(reversed(document.items()))):
        assert read(json.dumps(each, separators=(",", ":"))) == expected
        assert (found := read(json.dumps(each, indent=1).replace("\n", "\r\n"), "utf-8-sig")) == expected
    assert len({id(each.global_shape) for each in found.fragments}) == 1


def test_only_the_last_list_at_the_top_counts(document, read):
    fragments, few = document["fragments"], document | {"fragments": document["fragments"][:1]}
    texts = [
        json.dumps(other | few) for other in ({"x": {"fragments": fragments}}, {'x"fragments': fragments})
    ]
    texts.append(json.dumps({"fragments": fragments})[:-1] + "," + json.dumps(few)[1:])
    assert [read(text) for text in texts] == [parse(few, FolderManifest)] * 3


def test_a_refusal_counts_fragments_from_the_first(document, read):
    document["fragments"][5]["dtype"] = "float3"
    with pytest.raises(Refusal, match=r"fragments\[5\]\.dtype"):
        read(json.dumps(document))
    with pytest.raises(Refusal, match="not valid JSON"):
        read(json.dumps(document)[:-900])
