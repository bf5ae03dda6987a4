import dataclasses
import hashlib
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from shardcheck import Refusal
from shardcheck.reference.adapters import (
    ArtifactSizes,
    load_artifact,
    load_conditioning,
    load_pair,
    save_conditioning,
)
from tests.adapter_helpers import inputs_of, write_inputs
from tests.helpers import cases_of

SMALL = ArtifactSizes(hidden_size=3, layers=2)


@pytest.fixture
def folder(tmp_path):
    return inputs_of("adapter-artifacts/pair-extra", tmp_path)


@pytest.fixture
def pair(folder):
    return load_pair(folder / "embedding.safetensors", folder / "te_adapter.safetensors", SMALL)


def test_a_pair_of_the_real_size_loads_with_the_default_sizes(tmp_path):
    recipe = {"operation": "load_adapter", "container": "artifact", "sizes": {}, "intermediate_size": 12288}
    (case,) = cases_of({**recipe, "conditioning": {}})
    write_inputs(case, tmp_path)
    pair = load_pair(tmp_path / "embedding.safetensors", tmp_path / "te_adapter.safetensors")
    stored = load_file(tmp_path / "te_adapter.safetensors")
    assert pair.embedding.tensors["weight"].shape == (4, 4096)
    assert list(pair.modules) == [f"layer_{layer}__mlp__down_proj" for layer in range(36)]
    for name, module in pair.modules.items():
        assert (module.a.shape, module.b.shape, module.scale) == ((4, 12288), (4096, 4), 1)
        assert torch.equal(module.a, stored[f"{name}.down.weight"])
        assert torch.equal(module.b, stored[f"{name}.up.weight"])
    assert dataclasses.asdict(pair.diagnostics) == case.facts["diagnostics"]
    conditioning = load_conditioning(tmp_path / "conditioning.safetensors", pair)
    assert conditioning.routable and conditioning.states.shape == (3, 4, 53248)


def test_the_identity_is_that_of_the_file_behind_a_link(folder):
    path, link = folder / "embedding.safetensors", folder / "link"
    link.symlink_to(path)
    status, digest = path.stat(), hashlib.sha256(path.read_bytes()).hexdigest()
    identity = dataclasses.astuple(load_artifact(link, SMALL).identity)
    assert identity == (path.resolve(), digest, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def test_a_loaded_artifact_cannot_be_changed(pair):
    artifact = pair.embedding
    artifact.tensors["weight"].zero_()
    assert artifact.tensors["weight"].all()
    assert artifact.manifest.extra == {"steps": (1, 2), "trigger": "<café 猫>"}
    for mapping in (artifact.tensors, artifact.manifest.tensors, artifact.manifest.extra):
        with pytest.raises(TypeError):
            mapping["weight"] = None
    for record in (pair, artifact, artifact.identity, artifact.manifest, artifact.manifest.fingerprints):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(record, dataclasses.fields(record)[0].name, None)


@pytest.mark.parametrize("change", ["touched", "replaced", "extended"])
def test_a_file_that_changes_while_it_is_read_is_refused(folder, monkeypatch, change):
    read_bytes = Path.read_bytes

    def read_and_change(path):
        data = read_bytes(path)
        if change == "touched":
            os.utime(path, ns=(1, 1))
        elif change == "replaced":
            (folder / "new").write_bytes(data)
            (folder / "new").replace(path)
        else:
            path.write_bytes(data + b" ")
        return data

    monkeypatch.setattr(Path, "read_bytes", read_and_change)
    with pytest.raises(Refusal, match=r"embedding\.safetensors: changed while it was being read"):
        load_artifact(folder / "embedding.safetensors", SMALL)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_only_a_regular_file_is_opened(tmp_path, make):
    make(tmp_path / "odd")
    with pytest.raises(Refusal, match="odd: is not a regular file"):
        load_artifact(tmp_path / "odd")


def test_no_damaged_byte_gives_other_tensors_or_a_traceback(folder):
    path = folder / "embedding.safetensors"
    data = path.read_bytes()
    for position in range(len(data)):
        path.write_bytes(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
        with pytest.raises(Refusal, match=r"embedding\.safetensors"):
            load_artifact(path, SMALL)


def test_a_strength_must_be_finite(folder):
    files = folder / "embedding.safetensors", folder / "te_adapter.safetensors"
    with pytest.raises(Refusal, match="finite"):
        load_pair(*files, SMALL, internal_strength=float("nan"))


def test_saved_states_come_back_and_never_replace_a_file(pair, tmp_path):
    states, path = torch.arange(3 * 4 * 39.0).reshape(3, 4, 39), tmp_path / "states.safetensors"
    save_conditioning(path, pair, states, mode="semantic_only", literal="<猫>")
    with pytest.raises(FileExistsError):
        save_conditioning(path, pair, -states, mode="full", literal="x")
    loaded = load_conditioning(path, pair)
    assert torch.equal(loaded.states, states)
    assert (loaded.literal, loaded.tapped_layers, loaded.routable) == ("<猫>", 13, True)


@pytest.mark.parametrize(
    "states",
    [torch.ones(4, 3), torch.ones(1, 4, 4), torch.ones(1, 4, 3).double(), torch.full((1, 4, 3), torch.nan)],
)
def test_bad_states_are_not_saved(pair, tmp_path, states):
    with pytest.raises(Refusal, match="states"):
        save_conditioning(tmp_path / "states.safetensors", pair, states, mode="full", literal="x")
    assert not (tmp_path / "states.safetensors").exists()
