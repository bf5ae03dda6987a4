"""URLs, on a file system of fsspec's that serves a local folder. tests/libraries/s3 has a real server."""

import random
import shutil
from collections import defaultdict
from pathlib import Path

import fsspec
import pytest
import torch
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

from shardcheck.checkpoints.storage import ranges
from tests.checkpoints import samples
from tests.checkpoints.samples import model
from tests.checkpoints.test_megatron_trees import save_tree
from tests.checkpoints.test_reading import FORMATS
from tests.helpers import CHECKOUT


class Served(DirFileSystem):
    def info(self, path):
        facts = super().info(path)
        return facts | {"generation": facts["mtime"]}

    def ls(self, path, detail):
        return [self.info(name) for name in super().ls(path, detail=False)]

    def cat_file(self, path, start, end):
        self.before_read(path)
        self.fetched[path].append((start, end))
        return super().cat_file(path, start, end)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """`gs://bucket` is the folder `bucket`."""
    (tmp_path / "bucket").mkdir()
    system = Served(str(tmp_path), LocalFileSystem(), skip_instance_cache=True)
    system.fetched, system.before_read = defaultdict(list), lambda path: None
    monkeypatch.setattr(fsspec, "filesystem", lambda scheme: system)
    return system


def zero(folder, _):
    return shutil.copytree(CHECKOUT / "tests/profiles/saved_by_deepspeed/zero3", folder / "zero")


SAVES = {name: FORMATS[name] for name in ("one file", "index", "dcp on 4", "dcp's shards", "torch.save")}
SAVES |= {"zero": zero, "megatron": lambda folder, _: save_tree(folder) and folder}


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
def test_a_url_reads_as_its_local_copy(run, served, tmp_path, small_steps, save):
    path = save(tmp_path / "bucket", model())
    url = f"gs://{Path(path).relative_to(tmp_path)}"
    assert run("digest", url, "--json").json == run("digest", path, "--json").json
    assert run("diff", url, path).status == run("reshard", url, tmp_path / "out").status == 0


@pytest.mark.parametrize("to", ["dcp", "shardcheck", "hf"])
def test_each_byte_is_fetched_once(run, served, tmp_path, monkeypatch, to):
    monkeypatch.setattr("shardcheck.checkpoints.engine.streaming.STEP_BYTES", 2**15)
    tensors = {"embed.weight": torch.randn(300, 300), "proj.weight": torch.randn(300, 300)}
    source, layout = samples.save_single(tmp_path / "w.safetensors", tensors), samples.write_layout(tmp_path)
    run("reshard", source, tmp_path / "bucket/a", "--to", to, "--layout", layout)
    assert run("digest", "gs://bucket/a", "--json").json["tensors"] == samples.described(tensors)
    fetched = {name: sum(stop - start for start, stop in reads) for name, reads in served.fetched.items()}
    assert fetched == {
        f"bucket/a/{path.name}": path.stat().st_size for path in (tmp_path / "bucket/a").iterdir()
    }


def test_any_order_of_reads_gives_the_files_bytes(monkeypatch):
    monkeypatch.setattr(ranges, "_KEPT_BYTES", {"short": 10_000, "waiting": 50_000, "taken": 30_000})
    chance = random.Random(0)
    data = chance.randbytes(200_000)
    reader = ranges.RangeReader(ranges.RangeCache(lambda _, start, stop: data[start:stop]), "file", len(data))
    for _ in range(500):
        length = chance.choice([0, 1, 30, 3000, 20_000, 70_000])
        starts = [chance.randrange(len(data) - length + 1) for _ in range(3)]
        buffer = memoryview(bytearray(4 * length))
        reader.read_runs(starts, length, buffer)
        reader.read_into(starts[0], buffer[3 * length :])
        assert buffer == b"".join(data[start : start + length] for start in (*starts, starts[0]))


def test_an_object_that_is_replaced_meanwhile_is_refused(run, served, tmp_path):
    path = samples.save_single(tmp_path / "bucket/w.safetensors", model())
    served.before_read = lambda _: path.touch()
    run("digest", "gs://bucket/w.safetensors").assert_refused("gs://bucket/w.safetensors: changed while")


def test_a_failure_is_never_passed_over_and_shows_no_secret(run, served, tmp_path, monkeypatch):
    def fail(path):
        if "optimizer" in path:
            raise RuntimeError("GET https://me:hush@host/x?Signature=hush failed\nfor Bearer hush-token")

    monkeypatch.setenv("HF_TOKEN", "hush-token")
    samples.save_single(tmp_path / "bucket/model.safetensors", model())
    torch.save({"lr": 1}, tmp_path / "bucket/optimizer.pt")
    served.before_read = fail
    done = run("diff", "gs://bucket", tmp_path / "bucket")
    done.assert_refused("gs://bucket/optimizer.pt: cannot be read: RuntimeError: GET https://host/x failed")
    assert "hush" not in done.err


@pytest.mark.parametrize(
    "url",
    [
        "s3://me:hu/sh@b/x",
        "gs://hush@b/x",
        "s3://b/x?Signature=hush",
        "hf://hf_hush@b/x",
        "https://me:hush@b/x",
    ],
)
def test_a_url_with_a_secret_is_refused_without_it(run, served, tmp_path, url):
    for done in (run("digest", url), run("capture", url, "--out", tmp_path)):
        done.assert_refused(f"{url.partition(':')[0]}://b/x: ")
        assert "hu" not in done.err.replace("such", "")


def test_a_missing_library_names_its_extra(run, monkeypatch):
    def missing(scheme):
        raise ImportError("Install s3fs to access S3")

    monkeypatch.setattr(fsspec, "filesystem", missing)
    run("digest", "s3://b/x").assert_refused("s3://b/x: needs shardcheck's extra [s3]")
