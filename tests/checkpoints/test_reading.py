import json
import pickle
import warnings

import pytest
import torch
import torch.distributed.checkpoint as dcp

from shardcheck.authoring import values
from shardcheck.contract import schemas
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.digests import digest_json
from shardcheck.tensors.dtypes import FLOAT4_PAIR, NUMPY
from tests.checkpoints import samples
from tests.checkpoints.samples import described, model


def in_hub_cache(folder, tensors):
    samples.save_indexed(folder / "blobs", tensors)
    snapshot = folder / "snapshot"
    snapshot.mkdir()
    for number, path in enumerate(sorted((folder / "blobs").iterdir())):
        (snapshot / path.name).symlink_to(f"../blobs/{number}")
        path.rename(path.with_name(str(number)))
    return snapshot


def without_index(folder, tensors):
    (samples.save_indexed(folder, tensors) / "model.safetensors.index.json").unlink()
    return folder


def by_torch_save(folder, tensors):
    torch.save(tensors, folder / "pytorch_model.bin")
    return folder


def beside_other_copies(folder, tensors):
    samples.save_single(folder / "consolidated.safetensors", {"other": torch.ones(2)})
    samples.save_single(folder / "model.fp16.safetensors", {"proj.weight": torch.ones(2)})
    (folder / "manifest.json").write_text('{"of": "another tool"}')
    return samples.save_indexed(folder, tensors)


FORMATS = {
    "one file": lambda folder, tensors: samples.save_single(folder / "w.safetensors", tensors),
    "a blob with no suffix": lambda folder, tensors: samples.save_single(folder / "0123abcd", tensors),
    "folder": lambda folder, tensors: samples.save_single(folder / "model.safetensors", tensors).parent,
    "adapter": lambda folder, t: samples.save_single(folder / "adapter_model.safetensors", t).parent,
    "index": samples.save_indexed,
    "no index": without_index,
    "hub cache": in_hub_cache,
    "other copies": beside_other_copies,
    "dcp on 1": lambda folder, tensors: samples.save_dcp(folder, tensors, 1),
    "dcp on 4": lambda folder, tensors: samples.save_dcp(folder, tensors, 4),
    "dcp's shards": samples.save_dcp_shards,
    "torch.save": by_torch_save,
}


@pytest.mark.parametrize("save", FORMATS.values(), ids=FORMATS)
def test_the_digest_is_the_same_in_every_format(run, tmp_path, small_steps, save):
    done = run("digest", save(tmp_path, model()), "--json")
    assert {key: done.json[key] for key in ("version", "digest", "tensors")} == {
        "version": 1,
        "digest": digest_json(described(model())),
        "tensors": described(model()),
    }
    schemas.validate(done.json, "digest", "the output")


def test_every_dtype_keeps_its_bits(run, tmp_path):
    tensors = {dtype: to_torch(values.awkward(dtype)) for dtype in NUMPY}
    samples.save_dcp(tmp_path / "dcp", tensors)
    assert run("digest", tmp_path / "dcp", "--json").json["tensors"] == described(tensors)
    run("reshard", tmp_path / "dcp", tmp_path / "again", "--to", "dcp")
    assert run("digest", tmp_path / "again", "--json").json["tensors"] == described(tensors)
    if torch.__version__ < "2.10":
        # Its DCP saves this dtype, and has no kernel to copy it back.
        del tensors[FLOAT4_PAIR]
    loaded = samples.load_dcp(tmp_path / "again", {name: torch.empty_like(t) for name, t in tensors.items()})
    assert described(loaded) == described(tensors)


@pytest.mark.parametrize(
    "save", [lambda folder, t: samples.save_ranks([t], lambda: dcp.FileSystemWriter(folder)), by_torch_save]
)
def test_strides_offsets_and_lazy_flags_are_honoured(run, tmp_path, small_steps, save):
    base = torch.arange(1.0, 121).reshape(4, 5, 6)
    tensors = {
        "fortran": base[0].clone().T,
        "permuted": base.permute(2, 0, 1),
        "stepped": base[1:, ::2, 1::3],
        "expanded": torch.tensor([1.0, 2.0]).expand(30, 2),
        "conjugate": torch.complex(base[0], base[1]).conj(),
        "negative": torch.complex(base[0], base[1]).conj().imag,
    }
    save(tmp_path, tensors)
    assert run("digest", tmp_path, "--json").json["tensors"] == described(tensors)


def test_columns_far_apart_are_read_one_by_one(run, tmp_path):
    tensors = {"wide": torch.arange(3 * 2 * 20_000.0).reshape(3, 2, 20_000)[:, :, 5:9].permute(2, 0, 1)}
    assert run("digest", by_torch_save(tmp_path, tensors), "--json").json["tensors"] == described(tensors)


def test_entries_that_are_not_tensors_are_listed(run, tmp_path):
    done = run("digest", samples.save_dcp(tmp_path, {**model(), "optimizer": {"lr": 0.1}}), "--json")
    assert done.json["not_tensors"] == ["optimizer.lr"]
    assert done.json["tensors"] == described(model())


@pytest.mark.filterwarnings("ignore:Detected an existing checkpoint")
def test_metadata_of_each_rank_is_joined(run, tmp_path):
    for rank in range(2):
        planner, writer = dcp.DefaultSavePlanner(), dcp.FileSystemWriter(tmp_path)
        planner.set_up_planner(samples.rank_state(model(), rank, 2), is_coordinator=rank == 0)
        writer.set_up_storage_writer(rank == 0, rank=rank, use_collectives=False)
        plan = writer.prepare_local_plan(planner.create_local_plan())
        (plan,), metadata = dcp.default_planner.create_default_global_save_plan([plan])
        (plan,) = writer.prepare_global_plan([plan])
        writer.finish(metadata, [writer.write_data(plan, planner).wait()])
    assert (tmp_path / "__1.metadata").exists()
    assert run("digest", tmp_path, "--json").json["tensors"] == described(model())


def test_plans_that_megatron_keeps_in_the_metadata_are_allowed(run, tmp_path):
    planner = dcp.DefaultSavePlanner()
    planner.set_up_planner({**model(), "step": 3})
    path = samples.save_dcp(tmp_path, model()) / ".metadata"
    metadata = pickle.loads(path.read_bytes())
    metadata.all_local_plans = [planner.create_local_plan()]
    path.write_bytes(pickle.dumps(metadata))
    assert run("digest", tmp_path, "--json").json["tensors"] == described(model())


def test_records_without_crcs_are_read_with_a_warning(run, tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        samples.save_dcp(tmp_path, model())
    finally:
        torch.serialization.set_crc32_options(True)
    done = run("digest", tmp_path, "--json")
    assert done.json["tensors"] == described(model())
    assert "without CRC32s" in done.err


def test_dcp_shards_come_with_a_warning_about_the_last(run, tmp_path):
    assert "missing last shard" in run("digest", samples.save_dcp_shards(tmp_path, model())).err


def test_files_left_by_an_earlier_save_get_a_warning(run, tmp_path):
    samples.save_dcp(tmp_path, model(), 4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples.save_dcp(tmp_path, model(), 2)
    done = run("digest", tmp_path, "--json")
    assert done.json["tensors"] == described(model())
    assert "__3_0.distcp" in done.err


def test_control_characters_in_names_do_not_reach_the_terminal(run, tmp_path):
    name = "../\x1b[31mred\x7f\n\u202e"
    a = samples.save_single(tmp_path / "a.safetensors", {name: torch.ones(2)})
    b = samples.save_single(tmp_path / "b.safetensors", {name: torch.zeros(2)})
    runs = [run("digest", a), run("digest", a, "--json"), run("diff", a, b), run("diff", a, b, "--json")]
    a.write_bytes(a.read_bytes()[:-1])
    for done in [*runs, run("digest", a)]:
        assert "red" in done.out + done.err
        assert all(line.isprintable() for line in (done.out + done.err).split("\n"))
    assert list(json.loads(runs[1].out)["tensors"]) == [name]
