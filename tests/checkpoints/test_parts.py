"""A checkpoint is all of its parts."""

import argparse
import copy
import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from shardcheck import Request
from shardcheck.commands.diff.comparison import diff
from shardcheck.corpus.staging import staged
from shardcheck.opening.parts import discovery
from tests.checkpoints import samples
from tests.checkpoints.samples import save_files
from tests.helpers import cases_of

W, V = {"w": torch.arange(6.0).reshape(2, 3)}, {"w": torch.arange(1.0, 7).reshape(2, 3)}
MODEL = {"model.safetensors": W}
ADAPTER = {"adapter_model.safetensors": {"lora_A": torch.ones(2, 3)}}


def adam(lr=0.1, moment=1.0):
    weight = torch.nn.Parameter(torch.ones(3))
    optimizer = torch.optim.Adam([weight], lr=lr)
    weight.grad = torch.full((3,), moment)
    optimizer.step()
    return optimizer.state_dict()


WEIGHTS = [
    (ADAPTER, "pytorch_model.bin"),
    (ADAPTER, "hf_model_0001_0.pt"),
    ({"pytorch_model.bin": W}, "pytorch_model_1.bin"),
    (MODEL, "model_1.safetensors"),
    (MODEL, "2_Dense/model.safetensors"),
    (MODEL, "a/b/pytorch_model.bin"),
    (MODEL, "model.fp16.safetensors"),
    (MODEL, "pytorch_model.bin"),
    (MODEL, "original/consolidated.00.pth"),
    (MODEL, "mp_rank_00/model_optim_rng.pt"),
    (MODEL, "ema.weights"),
    (MODEL, "extra.pt"),
    (MODEL, "sampler/model.safetensors"),
    (MODEL, "optimized_model.pt"),
    (MODEL, "custom_checkpoint_0.pkl"),
    ({"./": W}, "model.safetensors"),
]


@pytest.mark.parametrize(("base", "name"), WEIGHTS)
def test_weights_beside_the_main_ones_count(compare, base, name):
    result = compare(base | {name: W}, base | {name: V})
    assert len(result["different"]) == 1 and not result["equal"] and name in result["text"]
    result = compare(base | {name: W}, base)
    assert len(result["missing"]) == 1 and not result["equal"] and name in result["text"]
    assert compare(base | {name: W}, base | {name: W})["identical"] == 2
    assert compare(base | {name: W}, base | {name: V}, "--ignore", name)["equal"]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (MODEL | {"model_1.safetensors": V}, {"pytorch_model.bin": W, "pytorch_model_1.bin": V}),
        (ADAPTER | MODEL, ADAPTER | {"pytorch_model.bin": W}),
        (ADAPTER | MODEL, MODEL | {"adapter_model.bin": ADAPTER["adapter_model.safetensors"]}),
        (MODEL | {"2_Dense/model.safetensors": V}, MODEL | {"2_Dense/pytorch_model.bin": V}),
        ({"diffusion_pytorch_model.safetensors": W}, {"diffusion_pytorch_model.bin": W}),
    ],
)
def test_a_part_is_the_same_in_either_format(compare, a, b):
    assert compare(a, b)["equal"]


@pytest.mark.parametrize("to", ["shardcheck", "hf", "dcp"])
def test_a_second_model_and_the_optimizer_survive_a_reshard(run, tmp_path, to):
    files = MODEL | {"model_1.safetensors": V, "optimizer.bin": adam(), "config.json": {"n": 1}}
    assert run("reshard", save_files(tmp_path / "a", files), tmp_path / "b", "--to", to).status == 0
    result = run("diff", tmp_path / "a", tmp_path / "b", "--json").json
    assert (result["equal"], result["identical"], result["parts"]) == (True, 5, {})


def test_a_diffusers_root(compare, run, tmp_path):
    def pipeline(vae):
        models = {f"{name}/diffusion_pytorch_model.safetensors": t for name, t in (("unet", W), ("vae", vae))}
        return models | {"model_index.json": {"_diffusers_version": "0.30"}}

    assert list(compare(pipeline(W), pipeline(V))["different"]) == ["vae/w"]
    assert list(run("digest", save_files(tmp_path, pipeline(V)), "--json").json["tensors"]) == [
        "unet/w",
        "vae/w",
    ]
    assert compare(pipeline(V), {"model.safetensors": V}, "--only", "vae/*", "--strip-prefix", "vae/")[
        "equal"
    ]


@pytest.mark.parametrize("command", [["digest"], ["diff", "{}"], ["reshard", "{}.out"]])
def test_a_checkpoint_one_level_down_is_pointed_to(run, tmp_path, command):
    folder = save_files(tmp_path / "nemo", {"weights/": W, "context/model.yaml": b"a: 1"})
    run(command[0], folder, *[each.format(folder) for each in command[1:]]).assert_refused(folder / "weights")


def scheduler(milestone):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)
    return torch.optim.lr_scheduler.MultiStepLR(optimizer, [milestone]).state_dict()


STATE = [
    ("optimizer.pt", adam(), adam(moment=2.0)),
    ("optimizer.pt", adam(), adam(lr=0.2)),
    ("optimizer_0/", {"optimizer": adam()}, {"optimizer": adam(lr=0.2)}),
    ("scheduler.pt", scheduler(30), scheduler(40)),
    (
        "rng_state_0.pth",
        {"cpu": torch.zeros(4, dtype=torch.uint8)},
        {"cpu": torch.ones(4, dtype=torch.uint8)},
    ),
    ("training_args.bin", argparse.Namespace(learning_rate=1e-4), argparse.Namespace(learning_rate=1e-5)),
    ("trainer_state.json", {"global_step": 10}, {"global_step": 20}),
    ("tokenizer.json", {"vocab": {"use_cache": 0}}, {"vocab": {"use_cache": 1}}),
    ("tokenizer.model", b"one", b"two"),
]


@pytest.mark.parametrize(("name", "old", "new"), STATE, ids=[each[0] for each in STATE])
def test_what_holds_no_weights_is_compared_if_both_have_it_and_else_named(compare, name, old, new):
    result = compare(MODEL | {name: old}, MODEL | {name: new})
    assert not result["equal"] and [part["status"] for part in result["parts"].values()] == ["different"]
    assert compare(MODEL | {name: old}, MODEL | {name: copy.deepcopy(old)})["parts"] == {}
    result = compare(MODEL, MODEL | {name: old})
    assert result["equal"] and name in result["text"] and len(result["unchecked"]) == 1
    what = "the tokenizer" if name.startswith("tokenizer") else next(iter(result["parts"]))
    assert result["text"].endswith(f"; not compared: {what} (only in B)\n")


@pytest.mark.parametrize("name", ["./", "pytorch_model.bin"])
@pytest.mark.parametrize("change", [{"step": 11}, {"optimizer": {"lr": 0.2}}, {"optimizer": {"rate": 0.1}}])
def test_values_beside_the_weights(compare, name, change):
    state = W | {"step": 10, "optimizer": {"lr": 0.1}}
    assert not compare({name: state}, {name: state | change})["equal"]
    result = compare({name: state}, MODEL)
    assert result["equal"] and result["not_compared"] == ["optimizer.lr", "step"]


def test_the_trainers_state_in_a_zero_folder(run, tmp_path):
    real = Path(__file__).parents[1] / "profiles/saved_by_deepspeed"
    assert run("diff", real / "zero2", real / "zero3").status == 0
    (path,) = shutil.copytree(real / "zero2", tmp_path / "later").glob("*/mp_rank_00_model_states.pt")
    torch.save(torch.load(path, weights_only=False) | {"global_steps": 99}, path)
    result = run("diff", real / "zero2", tmp_path / "later", "--json").json
    assert not result["equal"] and list(result["different_values"]) == ["optimizer/trainer.global_steps"]


def test_rank_files_beside_the_model(compare):
    def state(step):
        return MODEL | {f"extra_state_world_size_2_rank_{n}.pt": {"rng": W["w"] + n * step} for n in range(2)}

    assert list(compare(state(1), state(2))["different"]) == ["extra_state_world_size_2_rank_1/rng"]
    assert compare(state(1), MODEL)["equal"]


def test_verls_optimizer_files_are_joined_on_any_number_of_ranks(run, tmp_path):
    def save(ranks, name, shape):
        source = {"mesh": {"fsdp": ranks}, "shard": [{"match": "*", "dims": {"fsdp": 0}}]}
        case = cases_of({"tensors": {"w": shape}, "source": source})[0]
        with staged(case) as stage:
            request = Request(stage.input, case.request, stage.output)
            request.write_ranks(
                name + "_world_size_{world_size}_rank_{rank}.pt", tmp_path / str(ranks), dtensors=True
            )

    for ranks, moments in ((2, [5, 2]), (3, [5, 2]), (4, [5, 3])):
        save(ranks, "model", [5, 2])
        save(ranks, "optim", moments)
    result = run("diff", tmp_path / "2", tmp_path / "3", "--json").json
    assert (result["equal"], result["identical"]) == (True, 2)
    assert list(run("diff", tmp_path / "2", tmp_path / "4", "--json").json["different"]) == ["optim/w"]
    (tmp_path / "3/optim_world_size_3_rank_2.pt").unlink()
    run("digest", tmp_path / "3").assert_refused("optim_world_size_3_rank_2.pt", "missing")


@pytest.mark.parametrize("alphas", [("64", "8"), ("8", "64"), ("64", "64")])
def test_an_alpha_in_any_safetensors_header(run, tmp_path, alphas):
    for folder, values in (("a", ("8", "8")), ("b", alphas)):
        (tmp_path / folder).mkdir()
        for name, alpha in zip("xy", values, strict=True):
            save_file({name: W["w"]}, tmp_path / folder / f"{name}.safetensors", {"ss_network_alpha": alpha})
    assert run("diff", tmp_path / "a", tmp_path / "b").status == 1


def rules(bits):
    groups = {"group_0": {"targets": ["re:.*mlp.*"], "weights": {"num_bits": 4}}}
    return {"quantization_config": {"config_groups": groups | {"group_1": {"weights": {"num_bits": bits}}}}}


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("adapter_config.json", {"lora_alpha": 8}, {"lora_alpha": 64}),
        ("adapter_config.json", {"use_rslora": False}, {"use_rslora": True}),
        ("adapter_config.json", {"alpha_pattern": {"q": 1, ".*": 2}}, {"alpha_pattern": {".*": 2, "q": 1}}),
        ("config.json", {"rope_theta": 10000.0}, {"rope_theta": 500000.0}),
        ("config.json", rules(8), rules(4)),
        ("config.json", rules(8), {}),
        ("config.json", {"sliding_window": None}, {}),
        ("config.json", {"dynamic": {"-:.*gate": {}}}, {"dynamic": {"-:.*up": {}}}),
        (
            "config.json",
            {"factor": 1, "rope_scaling": {"factor": 8}},
            {"factor": 2, "rope_scaling": {"factor": 8}},
        ),
        ("config.json", {"layers": [0] * 200}, {"layers": [0] * 199 + [1]}),
        ("config.json", b"{not JSON", b"{nor this"),
        ("1_Pooling/config.json", {"pooling_mode_cls_token": True}, {"pooling_mode_cls_token": False}),
    ],
)
def test_a_config_that_means_something_else(compare, name, a, b):
    result = compare(MODEL | {name: a}, MODEL | {name: b})
    assert not result["equal"] and result["parts"][name]["status"] == "different"


@pytest.mark.parametrize(
    ("name", "a", "b", "remarks"),
    [
        ("config.json", {"transformers_version": "4.1"}, {"transformers_version": "5.2"}, 1),
        ("config.json", {"_name_or_path": "/a", "n": float("inf")}, {"n": float("inf")}, 1),
        (
            "config.json",
            {"rope_theta": 10000},
            {"rope_parameters": {"rope_theta": 1e4}, "pad_token_id": None},
            0,
        ),
        ("config.json", {"a": 1, "b": 2}, '{"b": 2,\r\n "a": 1}'.encode("utf-16"), 0),
        (
            "adapter_config.json",
            {"target_modules": ["q", "v"]},
            {"target_modules": ["v", "q"], "new": False},
            0,
        ),
        ("adapter_config.json", {"peft_version": "0.18"}, {"peft_version": "0.22"}, 1),
        ("fsdp_config.json", {"world_size": 2}, {"world_size": 4}, 1),
        ("training_args.bin", argparse.Namespace(output_dir="a"), argparse.Namespace(output_dir="b"), 1),
        ("README.md", b"one", b"two", 1),
    ],
)
def test_a_difference_that_says_nothing_about_the_weights(compare, name, a, b, remarks):
    result = compare(MODEL | {name: a}, MODEL | {name: b})
    assert result["equal"] and len(result["remarks"]) == result["text"].count("note ") == remarks


def test_a_tolerance_lets_the_configs_dtype_follow_the_tensors(compare):
    a = MODEL | {"config.json": {"torch_dtype": "float32"}}
    b = {"model.safetensors": {"w": W["w"].half()}, "config.json": {"dtype": "float16"}}
    assert compare(a, b, "--rtol", "0.01", digests=False)["equal"]


UNREADABLE = {
    "tf_model.h5": b"weights",
    "onnx/model.onnx": b"weights",
    "openvino_model.bin": b"weights",
    "params.pkl": b"\x80\x04N.",
    "unknown.blob": b"GGUF weights",
    "optimizer.pt": b"PK\x03\x04 cut short",
    "2_Dense/model.safetensors": b"cut short",
    "pytorch_model-00001-of-00002.bin": W,
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_weights_that_cannot_be_read_are_not_passed_over(run, tmp_path, name):
    folder = save_files(tmp_path, MODEL | {name: UNREADABLE[name]})
    run("digest", folder).assert_refused(name.rpartition("/")[2], "--ignore")
    done = run("diff", folder, folder)
    done.assert_refused(name.rpartition("/")[2])
    done = run("diff", folder, folder, *done.err[done.err.index("--ignore") :].split())
    assert done.status == 0 and "which is ignored" in done.out
    assert done.out.splitlines()[-1].partition("; not compared: ")[2] in (name, name.partition("/")[0])


def variant(index, shard):
    files = {shard.format(number): {f"w{number}": torch.ones(number)} for number in (1, 2)}
    return files | {index: {"weight_map": {tensor: name for name in files for tensor in files[name]}}}


VARIANTS = [
    variant("model.safetensors.index.fp16.json", "model.fp16-0000{}-of-00002.safetensors"),
    variant("m.safetensors.index.fp16.json", "m-0000{}-of-00002.fp16.safetensors"),
    variant("m.safetensors.fp16.index.json", "m-0000{}-of-00002.fp16.safetensors"),
    variant("model.safetensors.index.v2.json", "model.v2-0000{}-of-00002.safetensors"),
    variant("pytorch_model.bin.index.fp16.json", "pytorch_model.fp16-0000{}-of-00002.bin"),
]


@pytest.mark.parametrize("beside", [{}, MODEL], ids=["alone", "beside a model"])
@pytest.mark.parametrize("files", VARIANTS)
def test_a_variant_is_held_to_its_index_and_its_numbers(run, tmp_path, files, beside):
    _, second, index = files
    document = run("digest", save_files(tmp_path, files | beside), "--json").json
    assert len(document["tensors"] | document.get("other_tensors", {})) == 2 + len(beside)
    (tmp_path / index).write_text(json.dumps(files[index]).replace('"w2"', '"ghost"'))
    run("digest", tmp_path).assert_refused(index, "stale", "'ghost'")
    (tmp_path / second).unlink()
    run("digest", tmp_path).assert_refused(index, second, "missing")
    (tmp_path / index).unlink()
    run("digest", tmp_path).assert_refused(second, "missing")


@pytest.mark.parametrize("beside", [{}, MODEL], ids=["alone", "beside a model"])
def test_a_variants_index_is_not_copied(run, tmp_path, beside):
    assert (
        run("reshard", save_files(tmp_path / "a", VARIANTS[1] | beside), tmp_path / "b", "--to", "hf").status
        == 0
    )
    assert samples.names(tmp_path / "b") == ["model.safetensors"]


def test_an_index_whose_files_were_never_downloaded_is_only_named(compare):
    result = compare(MODEL | {"pytorch_model.bin.index.json": {"weight_map": {"w": "absent.bin"}}}, MODEL)
    assert result["equal"] and "pytorch_model.bin.index.json" in result["text"]


def test_a_digest_may_be_saved_inside_its_folder(run, tmp_path):
    saved = save_files(tmp_path, MODEL | {"before.json": b""}) / "before.json"
    saved.write_text(run("digest", tmp_path, "--json").out)
    assert run("diff", saved, tmp_path).status == 0


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_DEPTH"])
def test_a_tree_past_the_limits(run, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(discovery, limit, 2)
    run("digest", save_files(tmp_path, MODEL | {"a/b/c/d": b"x"})).assert_refused("more than 2", "--ignore")


NUMBER = st.integers(1, 99)
TENSORS = st.dictionaries(
    st.sampled_from(["w", "b"]), st.lists(NUMBER, min_size=1, max_size=3).map(torch.tensor), min_size=1
)
TREE = st.recursive(
    NUMBER,
    lambda inner: st.dictionaries(st.sampled_from(["r", "lr", "bits"]), inner, min_size=1),
    max_leaves=3,
)
CONFIG = st.dictionaries(
    st.sampled_from(["lora_alpha", "quantization_config", "rope_scaling"]), TREE, min_size=1
)
STATE_DICT = st.fixed_dictionaries(
    {"state": TENSORS, "param_groups": st.lists(CONFIG, min_size=1, max_size=2), "step": NUMBER}
)
MAINS = {
    "model.safetensors": TENSORS,
    "pytorch_model.bin": STATE_DICT,
    "./": STATE_DICT,
    "adapter_model.safetensors": TENSORS,
}
OTHERS = {
    **dict.fromkeys(["pytorch_model_1.bin", "hf_model_0001_0.pt", "2_Dense/model.safetensors"], TENSORS),
    **dict.fromkeys(["unet/diffusion_pytorch_model.bin", "vae/a/model.fp16.safetensors"], TENSORS),
    **dict.fromkeys(["optimizer.pt", "optimizer_1/", "ema/", "ema.ckpt"], STATE_DICT),
    **dict.fromkeys(["config.json", "adapter_config.json", "2_Dense/config.json", "scheduler.pt"], CONFIG),
}


def changed(value, draw):
    """The same, but for one element or number anywhere in it."""
    if isinstance(value, int):
        return value + 1
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    result = copy.deepcopy(value)
    result[key] = value[key] + 1 if isinstance(value, torch.Tensor) else changed(value[key], draw)
    return result


@settings(max_examples=50)
@given(st.data())
def test_no_change_anywhere_in_a_folder_of_several_parts_is_equal(tmp_path_factory, data):
    names = [
        data.draw(st.sampled_from(list(MAINS))),
        *data.draw(st.lists(st.sampled_from(list(OTHERS)), min_size=2, max_size=4, unique=True)),
    ]
    files, root = (
        {name: data.draw((MAINS | OTHERS)[name]) for name in names},
        tmp_path_factory.mktemp("parts"),
    )
    a, same = save_files(root / "a", files), save_files(root / "same", files)
    b = save_files(root / "b", changed(files, data.draw))
    assert diff(a, same)["equal"]
    assert not diff(a, b)["equal"] and not diff(b, a)["equal"]
