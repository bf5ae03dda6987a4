"""`shardcheck reshard --layout` with rules that compose."""

import torch
from safetensors.torch import load_file, save_file

from tests.checkpoints.samples import write_layout
from tests.contract.test_layouts import MEGATRON, megatron_tensors


def resharded(run, folder, tensors, layout, *options):
    save_file(tensors, folder / "model.safetensors")
    done = run(
        "reshard",
        folder / "model.safetensors",
        folder / "out",
        "--layout",
        write_layout(folder, layout),
        *options,
    )
    assert done.status == 0, done.err
    return folder / "out"


def test_rank_files_have_local_names_and_still_hold_the_same_model(run, tmp_path):
    torch.manual_seed(0)
    tensors = {name: torch.randn(shape) for name, shape in megatron_tensors().items()}
    out = resharded(run, tmp_path, tensors, MEGATRON)
    held, name = (
        load_file(out / "rank-00013.safetensors"),
        "decoder.layers.{}.self_attention.linear_qkv.weight",
    )
    assert torch.equal(held["model1." + name.format(0)], tensors[name.format(4)][4:])
    assert run("diff", tmp_path / "model.safetensors", out).status == 0


def test_shared_heads_and_a_scalar_step(run, tmp_path):
    tensors = {"qkv": torch.arange(8.0), "qkv.step": torch.tensor(7.0)}
    rule = {"match": "*", "dims": {"tp": 0}, "sections": [4, 2, 2], "heads": [4, 2, 2]}
    out = resharded(run, tmp_path, tensors, {"mesh": {"tp": 4}, "shard": [rule]})
    held = {name: tensor.tolist() for name, tensor in load_file(out / "rank-00001.safetensors").items()}
    assert held == {"qkv": [1], "qkv#2": [4], "qkv#3": [6], "qkv.step": 7}
    assert run("diff", tmp_path / "model.safetensors", out).status == 0


def test_sections_take_a_fused_tensor_unpacked_and_give_it_back(run, tmp_path):
    tensors = {"gate": torch.arange(4.0)[:, None], "up": torch.arange(4.0, 8)[:, None]}
    (tmp_path / "fuse.txt").write_text("gate, up -> fc1, fused_ffn, axis=0")
    (tmp_path / "part.txt").write_text("fc1 -> gate, up, fused_ffn, axis=0")
    layout = {"mesh": {"tp": 2}, "shard": [{"match": "fc1", "dims": {"tp": 0}, "sections": [4, 4]}]}
    out = resharded(run, tmp_path, tensors, layout, "--statements", tmp_path / "fuse.txt")
    held = load_file(out / "rank-00001.safetensors")
    assert (held["fc1"].flatten().tolist(), held["fc1#2"].flatten().tolist()) == ([2, 3], [6, 7])
    assert run("reshard", out, tmp_path / "back", "--statements", tmp_path / "part.txt").status == 0
    assert run("diff", tmp_path / "model.safetensors", tmp_path / "back").status == 0
