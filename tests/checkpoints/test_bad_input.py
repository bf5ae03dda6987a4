import io
import json
import os
import pickle
import random

import pytest
import torch
import torch.distributed.checkpoint as dcp

from shardcheck.checkpoints.storage.files import SourceFile
from tests.checkpoints import samples
from tests.checkpoints.samples import Shard, described, model


@pytest.fixture
def refused(run, tmp_path):
    """Every command that reads the weights must exit 2, and leave nothing."""

    def check(path, *words):
        good = samples.save_single(tmp_path / "good.safetensors", model())
        before = samples.names(tmp_path)
        run("digest", path).assert_refused(*words)
        run("diff", good, path).assert_refused(*words)
        run("reshard", path, tmp_path / "out").assert_refused(*words)
        assert samples.names(tmp_path) == before

    return check


@pytest.fixture
def ours(run, tmp_path):
    single = samples.save_single(tmp_path / "single.safetensors", model())
    assert not run("reshard", single, tmp_path / "ours", "--layout", samples.write_layout(tmp_path)).status
    return tmp_path / "ours"


def edit_metadata(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_code_in_the_metadata_is_not_run(run, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", model())
    edit_metadata(folder, lambda metadata: setattr(metadata, "planner_data", MakesFolder(tmp_path / "ran")))
    assert run("digest", folder, "--json").json["tensors"] == described(model())
    assert not (tmp_path / "ran").exists()


def test_code_in_a_record_is_refused_by_name(refused, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", {"w": torch.ones(2)}, 1)
    record = io.BytesIO()
    torch.save(MakesFolder(tmp_path / "ran"), record)
    (folder / "__0_0.distcp").write_bytes(record.getvalue())
    edit_metadata(folder, lambda m: setattr(next(iter(m.storage_data.values())), "length", record.tell()))
    refused(folder, "__0_0.distcp", "'w'", "posix.mkdir")


def test_an_entry_with_code_is_carried_without_being_run(run, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", {**model(), "hook": MakesFolder(tmp_path / "ran")})
    assert run("reshard", folder, tmp_path / "out", "--to", "dcp").status == 0
    assert run("digest", tmp_path / "out", "--json").json["not_tensors"] == ["hook"]
    assert not (tmp_path / "ran").exists()


def test_a_flipped_bit_in_a_record(refused, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", model())
    refused(folder, samples.flip_in(folder, model()["embed.weight"][4]), "'embed.weight'", "crc32")


def test_a_flipped_bit_in_an_entry(refused, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", {**model(), "note": "some words"})
    refused(folder, samples.flip_in(folder, torch.tensor(list(b"some words"), dtype=torch.uint8)), "'note'")


def test_damage_is_found_in_a_tensor_that_is_not_wanted(run, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", model())
    samples.flip_in(folder, model()["embed.weight"][4])
    (tmp_path / "map.txt").write_text("embed.weight -> _")
    done = run("reshard", folder, tmp_path / "out", "--statements", tmp_path / "map.txt")
    done.assert_refused("'embed.weight' is damaged")


def test_a_flipped_bit_in_our_format(refused, ours):
    refused(ours, samples.flip_in(ours, model()["embed.weight"][4]), "damaged")


def test_a_flipped_bit_in_a_side_file(refused, run, tmp_path):
    samples.save_indexed(tmp_path / "hf", model())
    (tmp_path / "hf/config.json").write_text("{}")
    run("reshard", tmp_path / "hf", tmp_path / "ours")
    samples.flip(tmp_path / "ours/config.json", 0)
    refused(tmp_path / "ours", "config.json", "damaged")


@pytest.mark.parametrize("name", [".metadata", "__0_0.distcp"])
def test_no_flipped_bit_gives_a_traceback_or_other_values(run, tmp_path, name):
    tensors = {"w": torch.arange(6.0).reshape(3, 2)}
    path = samples.save_dcp(tmp_path, tensors, 2) / name
    whole, chance = path.read_bytes(), random.Random(0)
    for position in chance.sample(range(len(whole)), 100):
        data = bytearray(whole)
        data[position] ^= 1 << chance.randrange(8)
        path.write_bytes(data)
        done = run("digest", tmp_path, "--json")
        # The metadata has no checksum, so a name in it can change unseen.
        assert done.status == 2 or list(done.json["tensors"].values()) == list(described(tensors).values())


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "a fifo": lambda path: (path.unlink(), os.mkfifo(path)),
    "a dead link": lambda path: (path.unlink(), path.symlink_to("gone")),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize(
    "name",
    [
        "dcp/__2_0.distcp",
        "dcp/.metadata",
        "hf/model-00003-of-00003.safetensors",
        "ours/rank-00002.safetensors",
    ],
)
def test_a_damaged_file_is_named(refused, tmp_path, ours, name, damage):
    samples.save_dcp(tmp_path / "dcp", model())
    samples.save_indexed(tmp_path / "hf", model())
    path = tmp_path / name
    damage(path)
    refused(path.parent, path.name)


def test_a_missing_manifest(refused, ours):
    (ours / "manifest.json").unlink()
    refused(ours, "manifest.json", "missing")


def test_a_manifest_of_a_later_version(refused, ours):
    (ours / "manifest.json").write_text(
        (ours / "manifest.json").read_text().replace('"version":1', '"version":2')
    )
    refused(ours, "manifest.json", "version 2")


def test_a_missing_file_without_an_index(refused, tmp_path):
    folder = samples.save_indexed(tmp_path / "hf", model())
    (folder / "model.safetensors.index.json").unlink()
    (folder / "model-00003-of-00003.safetensors").unlink()
    refused(folder, "model-00003-of-00003.safetensors", "missing")


@pytest.mark.parametrize("name", ["model.safetensors", "model-00001-of-00002.safetensors", "new.safetensors"])
def test_an_old_index_beside_a_new_file(refused, tmp_path, name):
    folder = samples.save_indexed(tmp_path / "hf", model())
    samples.save_single(folder / name, model())
    refused(folder, "index.json", "stale", name)


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"ghost": "model-00001-of-00003.safetensors"}, "'ghost'"),
        ({"mask": "model-00001-of-00003.safetensors"}, "'mask'"),
        ({"mask": None}, "'mask'"),
        ({"mask": "../good.safetensors"}, "../good.safetensors"),
        ({"mask": 3}, "weight_map"),
    ],
)
def test_an_index_that_is_not_true(refused, tmp_path, change, word):
    path = samples.save_indexed(tmp_path / "hf", model()) / "model.safetensors.index.json"
    changed = json.loads(path.read_text())["weight_map"] | change
    path.write_text(json.dumps({"weight_map": {key: value for key, value in changed.items() if value}}))
    refused(path.parent, path, word)


def test_two_files_with_one_tensor(refused, tmp_path):
    samples.save_single(tmp_path / "hf/a.safetensors", model())
    samples.save_single(tmp_path / "hf/b.safetensors", {"mask": model()["mask"]})
    refused(tmp_path / "hf", "a.safetensors", "b.safetensors", "'mask'")


def test_a_gap_in_dcp(refused, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", model())
    edit_metadata(folder, lambda metadata: metadata.state_dict_metadata["proj.weight"].chunks.pop(1))
    refused(folder, folder, "no fragment holds element [0, 4] of 'proj.weight'")


def test_a_missing_middle_shard(refused, tmp_path):
    folder = samples.save_dcp_shards(tmp_path / "shards", {"w": torch.ones(6, 2)})
    (folder / "shard-00002-model-00001-of-00001.safetensors").unlink()
    refused(folder, "no fragment holds element [2, 0] of 'w'")


@pytest.mark.parametrize(("offset", "words"), [(1, "more than one fragment"), (0, "hold different bytes")])
def test_shards_that_overlap_or_replicas_that_disagree(refused, tmp_path, offset, words):
    for rank in range(2):
        folder = tmp_path / str(rank)
        state = {"w": Shard(torch.full((2,), float(rank)), [0], [2])}
        samples.save_ranks([state], lambda: dcp.HuggingFaceStorageWriter(str(folder), save_distributed=True))  # noqa: B023
    (second,) = (tmp_path / "1").iterdir()
    moved = second.read_bytes().replace(b'offsets\\": [0]', b'offsets\\": [%d]' % offset)
    (tmp_path / "0" / second.name.replace("shard-00001", "shard-00002")).write_bytes(moved)
    refused(tmp_path / "0", words, "'w'")


def test_metadata_from_another_save(refused, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", {"w": torch.ones(4, 2)}, 1)
    other = samples.save_dcp(tmp_path / "other", {"w": torch.ones(2, 4)}, 1)
    (other / ".metadata").replace(folder / ".metadata")
    refused(folder, "__0_0.distcp", "'w'", "[4, 2]", "[2, 4]")


def test_metadata_that_points_outside_the_folder(refused, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", {"w": torch.ones(2)}, 1)
    outside = "../dcp/__0_0.distcp"
    edit_metadata(folder, lambda m: setattr(next(iter(m.storage_data.values())), "relative_path", outside))
    refused(folder, outside, "not a bare file name")


def test_a_dtype_that_the_specification_lacks(refused, tmp_path):
    refused(
        samples.save_dcp(tmp_path / "dcp", {"w": torch.ones(2, dtype=torch.complex128)}), "'w'", "complex128"
    )


def test_a_git_lfs_pointer(refused, tmp_path):
    (tmp_path / "m.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    refused(tmp_path / "m.safetensors", "git lfs pull")


def test_what_is_no_checkpoint(refused, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("hello, this is no checkpoint")
    refused(tmp_path / "empty", "empty", "is not a checkpoint")
    refused(tmp_path / "notes.txt", "notes.txt", "is not a checkpoint")
    refused(tmp_path / "absent", "absent", "no such")


@pytest.mark.parametrize("command", ["digest", "reshard"])
def test_a_source_that_changes_after_its_last_read(run, tmp_path, monkeypatch, command):
    path = samples.save_single(tmp_path / "hf/model.safetensors", {"w": torch.ones(4)})
    offer = SourceFile.offer

    def change_then_offer(file, start, data):
        before = path.stat()
        samples.flip(path, -1)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        offer(file, start, data)

    monkeypatch.setattr(SourceFile, "offer", change_then_offer)
    run(command, path, *[tmp_path / "out"] * (command == "reshard")).assert_refused(path, "changed while")
    assert samples.names(tmp_path) == ["hf"]


def test_a_side_file_whose_name_leaves_the_folder(refused, ours):
    manifest = json.loads((ours / "manifest.json").read_text())
    manifest["side_files"] = [{"name": "../escape", "file": "rank-00000.safetensors"}]
    (ours / "manifest.json").write_text(json.dumps(manifest))
    refused(ours, "manifest.json", "../escape")


@pytest.mark.parametrize("given", [".", "pytorch_model.bin"])
def test_torchs_format_from_before_zip_is_named(run, tmp_path, given):
    torch.save({"w": torch.ones(2)}, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    run("digest", tmp_path / given).assert_refused("from before ZIP")


def test_a_listed_file_needs_a_checksum(refused, ours):
    manifest = json.loads((ours / "manifest.json").read_text())
    del manifest["files"][0]["crc32"]
    (ours / "manifest.json").write_text(json.dumps(manifest))
    refused(ours, "manifest.json", "needs a sha256 or a crc32")
