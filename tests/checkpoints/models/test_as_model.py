import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from shardcheck.commands.capture.forms import fitting_form
from shardcheck.contract import schemas
from shardcheck.models.catalogue import builtin_model
from tests.checkpoints.models.editing import edit_config, edit_weights

EMBEDDING, NORM = "model.embed_tokens.weight", "model.norm.weight"


def edit_rank(folder, change):
    state = torch.load(folder / "model_optim_rng.pt", weights_only=False)
    change(state)
    torch.save(state, folder / "model_optim_rng.pt")


FORMS = [
    ("mixtral", "hf-stacked:files=3"),
    ("llama", "dcp:world=3,optimizer=adam"),
    ("qwen3-vl", "verl-fsdp:world=4,replicas=2"),
    ("qwen2-tied", "zero2:world=2"),
    ("qwen3-moe", "zero3:world=3"),
    ("llama-tied", "megatron:tp=2,pp=2,spec=local"),
    ("mixtral-four-layers", "megatron:tp=2,pp=2,vpp=2,ep=2,etp=1,spec=te-sequential"),
    ("gpt-oss", "megatron:tp=4,ep=2,etp=1"),
    ("deepseek-v3-mtp", "megatron:tp=2,pp=2,ep=2"),
    ("qwen2", "megatron-dist:tp=4,pp=2"),
    ("gpt-oss", "megatron-dist:tp=2,ep=3,etp=1,spec=local"),
    ("deepseek-v3-mtp", "megatron-dist:tp=2,ep=2"),
    ("llama-tied", "vllm:tp=4,pp=2"),
    ("qwen3-moe", "vllm"),
    ("deepseek-v3", "vllm:tp=2,ep=2"),
    ("gpt-oss", "vllm:tp=2"),
    ("glm4-moe", "vllm:tp=2,ep=4"),
    ("qwen2-tied", "zero-universal"),
]


@pytest.mark.parametrize(("model", "form"), FORMS)
def test_a_form_is_equal_to_its_model_and_exports_it(model, form, original, saved, diff, run, tmp_path):
    source, hf = original(model, form), saved(model)
    result = diff(source, hf)
    assert result["equal"]
    assert form.startswith(result["model"]["a"]["form"].partition(",")[0])
    done = run("reshard", source, tmp_path / "out", "--to", "hf", "--as-model", "--config", hf, "--json")
    assert done.status == 0, done.err
    schemas.validate(done.json, "reshard-summary", "the output")
    exported, wanted = (load_file(folder / "model.safetensors") for folder in (tmp_path / "out", hf))
    # ZeRO keeps every weight in float32, and vLLM keeps GLM's router so.
    is_widened = form.startswith("zero") or model == "glm4-moe"
    torch.testing.assert_close(exported, wanted, rtol=0, atol=0, check_dtype=not is_widened)
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert getattr(torch, config["dtype"]) == exported["lm_head.weight" if "vl" in model else EMBEDDING].dtype
    assert {path.name for path in (tmp_path / "out").iterdir()} == {path.name for path in hf.iterdir()}
    last = max(wanted, key=lambda name: (wanted[name].ndim, "layers" in name, name))
    edit_weights(hf, lambda tensors: tensors[last].view(-1)[-1:].neg_())
    assert list(diff(source, hf)["different"]) == [last]


def test_large_tensors_take_several_steps(original, diff, small_steps):
    assert diff(original("gpt-oss", "megatron:tp=4,ep=2,etp=1"), original("gpt-oss", "vllm:tp=2"))["equal"]


def test_a_transpose_of_interleaved_columns_is_named(original, saved, diff):
    name, hf = "model.layers.1.mlp.experts.down_proj", saved("gpt-oss-square")
    edit_weights(hf, lambda tensors: tensors.update({name: tensors[name].mT.contiguous()}))
    assert "transposed" in diff(original("gpt-oss-square", "megatron:ep=2"), hf)["text"]


@pytest.mark.parametrize(
    ("folder", "name", "of"),
    [
        ("mp_rank_01_001", "decoder.final_layernorm.weight", NORM),
        ("mp_rank_01_001", "output_layer.weight", EMBEDDING),
    ],
)
def test_copies_must_agree(folder, name, of, saved, diff, run, tmp_path):
    ranks, hf = saved("llama-tied", "megatron:tp=2,pp=2,spec=local"), saved("llama-tied")
    edit_rank(ranks / folder, lambda state: state["model"][name].view(-1)[:1].neg_())
    result = diff(ranks, hf)
    assert not result["equal"]
    assert f"{folder}/model.{name} should both hold {of}" in result["text"]
    done = run("reshard", ranks, tmp_path / "out", "--to", "hf", "--as-model", "--config", hf)
    done.assert_refused(name, "differ")
    assert not (tmp_path / "out").exists()
    edit_rank(ranks / folder, lambda state: state["model"].pop(name))
    assert diff(ranks, hf)["model"]["a"]["faults"] == [f"{folder}/model.{name} is missing"]


def test_padding_may_hold_anything(saved, diff):
    ranks = saved("llama-tied", "megatron:tp=2,pp=2,spec=local")
    edit_rank(ranks / "mp_rank_01_001", lambda state: state["model"]["output_layer.weight"][-1].fill_(7))
    result = diff(ranks, saved("llama-tied"))
    assert result["equal"]
    assert "elements of padding (528)" in result["text"]


@pytest.mark.parametrize("form", ["megatron:tp=2,pp=2,ep=2", "megatron:pp=2,vpp=2", "megatron:ep=2"])
def test_ranks_without_args(form, saved, diff):
    ranks = saved("mixtral-four-layers", form)
    for folder in ranks.iterdir():
        edit_rank(folder, lambda state: state.pop("args"))
    assert diff(ranks, saved("mixtral-four-layers"))["model"]["a"]["form"] == form


def test_args_are_held_against_the_config(saved, diff):
    ranks, hf = saved("llama", "megatron"), edit_config(saved("llama"), rope_theta=1e4)
    assert "A: it says that rope_theta is 500.0, and the config says 10000.0" in diff(ranks, hf)["text"]
    assert diff(ranks, hf, "--ignore", "config.json/rope_theta")["equal"]


def test_a_tied_head(saved, diff):
    def with_head(factor):
        return edit_weights(
            saved("llama-tied"), lambda t: t.update({"lm_head.weight": t[EMBEDDING] * factor})
        )

    tied = saved("llama-tied")
    assert diff(tied, with_head(1))["equal"]
    # transformers then loads the two as they are stored.
    assert list(diff(tied, with_head(2))["different"]) == ["lm_head.weight"]
    assert diff(with_head(2), with_head(2))["equal"] and not diff(with_head(2), with_head(3))["equal"]
    untied = diff(tied, edit_config(with_head(2), tie_word_embeddings=False))
    assert list(untied["different"]) == ["lm_head.weight"]
    assert list(untied["different_values"]) == ["config.json/tie_word_embeddings"]


def test_an_mtp_layer_and_its_copies(saved, diff, run, tmp_path):
    def published(head):
        copies = {
            "model.layers.2.embed_tokens.weight": EMBEDDING,
            "model.layers.2.shared_head.head.weight": head,
        }
        return edit_weights(
            saved("deepseek-v3-mtp"), lambda t: t.update({k: t[v] for k, v in copies.items()})
        )

    def without(prefix):
        return edit_weights(
            saved("deepseek-v3-mtp"), lambda t: [t.pop(n) for n in [*t] if n.startswith(prefix)]
        )

    dist, right = saved("deepseek-v3-mtp", "megatron-dist:tp=2,ep=2"), published("lm_head.weight")
    assert diff(dist, right)["equal"]
    assert "shared_head.head.weight should both hold lm_head" in diff(dist, published(EMBEDDING))["text"]
    assert run("reshard", right, tmp_path / "out", "--to", "hf", "--as-model").status == 0
    assert run("diff", right, tmp_path / "out").status == 0
    none, some = without("model.layers.2."), without("model.layers.2.enorm")
    assert diff(none, none)["equal"]
    assert not diff(dist, none)["equal"]
    assert diff(some, some)["model"]["lacking"] == ["model.layers.2.enorm.weight"]


def test_an_unknown_tensor_is_listed_and_compared(saved, diff, run, tmp_path):
    def with_head(value):
        return edit_weights(saved("llama"), lambda tensors: tensors.update(v_head=torch.tensor([value])))

    result = diff(saved("llama"), one := with_head(1.0))
    assert (result["equal"], result["extra"], result["model"]["b"]["unknown"]) == (
        False,
        ["v_head"],
        ["v_head"],
    )
    assert diff(one, with_head(1.0))["equal"]
    assert not diff(one, with_head(2.0))["equal"]
    export = ("reshard", one, tmp_path / "out", "--to", "hf", "--as-model")
    run(*export).assert_refused("v_head", "--ignore")
    assert "left behind: the tensor 'v_head'" in run(*export, "--ignore", "v_head").out


def test_wrappers_and_prefixes_are_seen_through(saved, diff, tmp_path):
    tensors = load_file((hf := saved("llama")) / "model.safetensors")
    wrapped = {f"module._orig_mod.{name}": tensor for name, tensor in tensors.items()}
    wrapped["module.model.rotary_emb.inv_freq"] = torch.ones(4)
    torch.save(
        {"state_dict": wrapped, "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}}}, tmp_path / "a.pt"
    )
    assert diff(tmp_path / "a.pt", hf)["equal"]
    torch.save({"state_dict": wrapped, NORM: tensors[NORM]}, tmp_path / "b.pt")
    assert diff(tmp_path / "b.pt", hf)["missing"] == [f"{NORM}'"]
    del wrapped[f"module._orig_mod.{NORM}"]
    torch.save({"state_dict": wrapped, "optimizer": {"master": tensors}}, tmp_path / "c.pt")
    assert diff(tmp_path / "c.pt", hf)["extra"] == [NORM]


@pytest.mark.parametrize("prefix", ["module.", "model.", "_orig_mod."])
@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_a_prefix_is_a_fault_in_a_folder_for_transformers(saved, diff, run, tmp_path, prefix, file):
    hf, export = saved("llama"), saved("llama")
    tensors = {prefix + name: tensor for name, tensor in load_file(hf / "model.safetensors").items()}
    (export / "model.safetensors").unlink()
    (torch.save if file.endswith("bin") else save_file)(tensors, export / file)
    result = diff(hf, export)
    (fault,) = result["model"]["b"]["faults"]
    assert not result["equal"] and f"({len(tensors)}, such as {prefix}lm_head.weight)" in fault
    assert diff(hf, export / file)["equal"]
    assert diff(hf, export, "--strip-prefix", prefix)["equal"]
    assert run("reshard", export, tmp_path / "mended", "--to", "hf", "--as-model").status == 0
    assert diff(hf, tmp_path / "mended")["equal"]


def test_a_wrapper_inside_some_names_is_a_fault_there_too(saved, diff):
    wrapped = NORM.replace("norm.", "norm._checkpoint_wrapped_module.")
    export = edit_weights(saved("llama"), lambda tensors: tensors.update({wrapped: tensors.pop(NORM)}))
    assert f"(1, such as {wrapped})" in diff(saved("llama"), export)["model"]["b"]["faults"][0]


def test_a_tensor_that_both_sides_lack(saved, diff, run, tmp_path):
    hf = edit_weights(saved("llama"), lambda tensors: tensors.pop(NORM))
    result = diff(hf, hf)
    assert (result["equal"], result["model"]["lacking"]) == (False, [NORM])
    assert diff(hf, saved("llama"))["extra"] == [NORM]
    assert diff(hf, hf, "--only", "model.layers.*")["equal"]
    run("reshard", hf, tmp_path / "out", "--to", "hf", "--as-model").assert_refused("lacks", NORM)


def test_configs_are_compared_by_meaning(original, saved, diff):
    verl, hf = original("qwen3-vl", "verl-fsdp:world=4,replicas=2"), saved("qwen3-vl")
    assert diff(verl, edit_config(hf, transformers_version="9", dtype="float32", torch_dtype="float32"))[
        "equal"
    ]
    assert list(diff(verl, edit_config(hf, image_token_id=3))["different_values"]) == [
        "config.json/image_token_id"
    ]
    dcp, wrong = original("llama", "dcp:world=3,optimizer=adam"), edit_config(saved("llama"), rope_theta=7)
    assert not diff(dcp, wrong, "--config", saved("llama") / "config.json")["equal"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "acme"}, ["model_type", "'acme'"]),
        (
            {"intermediate_size": 41},
            ["model.layers.0.mlp.gate_proj.weight is [40, 24]", "calls for [41, 24]"],
        ),
        ({"hidden_size": "wide"}, ["config.json", "hidden_size"]),
        ({"quantization_config": {"quant_method": "hqq"}}, ["'hqq'", "fp8, gptq"]),
        ({"quantization_config": "yes"}, ["quantization_config"]),
    ],
)
def test_a_config_that_does_not_fit(changes, words, saved, run):
    hf = edit_config(saved("llama"), **changes)
    run("diff", hf, hf, "--as-model").assert_refused(*words)


def test_other_bad_input(original, saved, run, tmp_path):
    ranks, hf = original("llama", "megatron"), saved("llama")
    run("diff", ranks, ranks, "--as-model").assert_refused("--config")
    run("diff", ranks, hf, "--config", hf).assert_refused("needs --as-model")
    run("diff", ranks, hf, "--as-model", "--config", tmp_path).assert_refused("config.json")
    run("reshard", hf, tmp_path / "out", "--as-model").assert_refused("--to hf")
    save_file({"w": torch.ones(2)}, other := tmp_path / "other.safetensors")
    run("diff", other, hf, "--as-model").assert_refused("'w'", "--statements")
    narrow = edit_weights(
        saved("llama"), lambda t: t.update({EMBEDDING: t[EMBEDDING].to(torch.float8_e4m3fn)})
    )
    run("diff", narrow, hf, "--as-model").assert_refused(EMBEDDING, "no quantization_config")


@pytest.mark.parametrize(("model", "form"), [FORMS[number] for number in (1, 5, 9, 12, 13)])
def test_a_plain_diff_suggests_it(model, form, original, run):
    assert "--as-model" in run("diff", original(model, form), original(model, "hf")).out


def test_two_folders_that_transformers_loads_alike_need_no_option(original, saved, diff):
    stacked, hf = original("mixtral", "hf-stacked"), saved("mixtral")
    assert diff(stacked, hf, as_model=False)["text"].count("equal as transformers loads them") == 1
    edit_weights(hf, lambda tensors: tensors["model.norm.weight"].add_(1))
    assert not diff(stacked, hf, as_model=False)["equal"]


def test_but_not_for_a_rename(saved, run):
    name = "model.layers.1.mlp.up_proj.weight"
    renamed = edit_weights(saved("llama"), lambda tensors: tensors.update({f"{name}s": tensors.pop(name)}))
    assert "--as-model" not in run("diff", saved("llama"), renamed).out


@pytest.mark.parametrize(
    ("real", "tiny"),
    [
        ("dcp:world=1024", "dcp:world=12"),
        ("megatron:tp=8,pp=16,ep=64,etp=1,spec=local", "megatron:tp=4,pp=4,ep=6,etp=1,spec=local"),
    ],
)
def test_a_captured_form_gets_the_nearest_sizes_that_fit(real, tiny):
    assert fitting_form(real, builtin_model("mixtral-four-layers").describe()) == tiny


def test_vllm_replicas(original, saved, diff, run):
    def replicas():
        return saved("deepseek-v3", "vllm:tp=2,ep=4")

    hf, file = original("deepseek-v3", "hf"), "model-rank-0-part-0.safetensors"
    edit_weights((changed := replicas()) / "dp-1", lambda tensors: tensors[NORM].neg_(), file)
    assert f"dp-1/rank-0/{NORM} should both hold" in diff(changed, hf)["model"]["a"]["faults"][0]
    save_file({"w": torch.ones(2)}, (stray := replicas()) / "dp-1/v_head.safetensors")
    assert diff(stray, hf)["missing"] == ["v_head/w"]
    edit_config((other := replicas()) / "dp-1", rope_theta=7)
    run("diff", other, hf, "--as-model").assert_refused("dp-1/config.json")
    ((short := replicas()) / "dp-1" / file).unlink()
    run("diff", short, hf, "--as-model").assert_refused(f"dp-1/{file}", "missing")
    shutil.rmtree(short / "dp-1")
    assert run("diff", short, hf, "--as-model").status


def test_a_universal_checkpoint(original, saved, diff, run):
    model, form = "llama-frozen-tied", "zero-universal:optimizer=adam"
    universal, zero = saved(model, form), original(model, "zero3:world=2,optimizer=adam")
    assert diff(universal, zero)["equal"]
    plain = diff(universal, zero, as_model=False)
    assert not plain["different"]
    assert not [name for name in plain["missing"] + plain["extra"] if "exp_avg" in name]
    (master,) = universal.glob(f"*/zero/{NORM}/fp32.pt")
    shutil.copytree(master.parent, master.parent.with_name("v_head"))
    assert diff(universal, zero)["model"]["a"]["unknown"] == ["v_head"]
    torch.save({"param": torch.ones(3)}, master)
    run("diff", universal, zero, "--as-model").assert_refused(NORM)
    master.unlink()
    run("diff", universal, zero, "--as-model").assert_refused(f"{NORM}/fp32.pt", "missing")


def test_verls_folder_of_configs_is_left_behind_only_if_some_of_it_is(saved, run, tmp_path):
    export = (
        "reshard",
        (verl := saved("llama", "verl-fsdp:world=2")),
        tmp_path / "out",
        "--to",
        "hf",
        "--as-model",
        "--dry-run",
    )
    assert (done := run(*export)).status == 0 and "'huggingface'" not in done.out
    (verl / "huggingface/notes.txt").touch()
    assert "left behind: the folder 'huggingface'" in run(*export).out
