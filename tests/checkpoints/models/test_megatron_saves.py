"""Megatron's arguments against a config, its newer kinds of save, and the folders that people point at."""

import json
import shutil
from argparse import Namespace

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file

from shardcheck.commands.capture.forms import fitting_form
from shardcheck.contract.errors import InputError
from shardcheck.models.architecture import YARN
from shardcheck.models.catalogue import builtin_model, describe
from tests.checkpoints.models.editing import edit_config, edit_weights
from tests.model_helpers import diff_as_model, model_case, outcome_of

GONE = object()
NORM, TRACKER = "model.norm.weight", "latest_checkpointed_iteration.txt"


def edit_args(folder, **changes):
    for file in [*folder.glob("common.pt"), *folder.glob("*/model_optim_rng.pt")]:
        state = torch.load(file, weights_only=False)
        args = {name: value for name, value in (vars(state["args"]) | changes).items() if value is not GONE}
        torch.save(state | {"args": Namespace(**args)}, file)
    return folder


def faults(a, b):
    return " ".join(diff_as_model(a, b)["model"]["a"]["faults"])


@pytest.mark.parametrize(
    ("model", "changes", "key"),
    [
        ("llama", {"layernorm_epsilon": 0.1}, "rms_norm_eps"),
        ("llama", {"norm_epsilon": 0.1}, "rms_norm_eps"),
        ("llama", {"swiglu": False, "quick_geglu": True}, "hidden_act"),
        ("llama", {"rotary_percent": 0.5}, "partial_rotary_factor"),
        ("llama", {"use_rope_scaling": True}, "rope_type"),
        ("llama", {"window_size": (3, 0)}, "sliding_window"),
        ("llama", {"vocab_size": 55}, "vocab_size"),
        ("gpt-oss", {"yarn_beta_fast": 2.0}, "beta_fast"),
        ("gpt-oss", {"window_attn_skip_freq": None}, "layer_types"),
        ("mixtral", {"moe_router_topk": 1}, "num_experts_per_tok"),
        ("mixtral", {"moe_router_pre_softmax": True}, "norm_topk_prob"),
        ("deepseek-v3", {"moe_router_topk_scaling_factor": None}, "routed_scaling_factor"),
    ],
)
def test_an_argument_that_changes_the_function(model, changes, key, saved):
    assert f" {key} is " in faults(edit_args(saved(model, "megatron-dist:etp=1"), **changes), saved(model))


@pytest.mark.parametrize("layout", ["common-state", "bridge"])
@pytest.mark.parametrize("model", ["llama", "gpt-oss", "deepseek-v3", "gemma3"])
def test_newer_saves_state_every_argument(model, layout, original, saved):
    source = original(model, f"megatron-dist:layout={layout}")
    result = diff_as_model(source, saved(model))
    assert result["equal"] and not (source / "common.pt").exists()
    assert not [phrase for phrase in result["unchecked"] if "save" in phrase or "0.21" in phrase]
    assert "rope_theta is 500" in faults(source, edit_config(saved(model), rope_theta=1e4))


def test_what_a_save_lacks_or_has_besides_is_named_in_the_verdict(saved, diff):
    source = edit_args(saved("llama", "megatron-dist"), rotary_base=GONE, scale_depth=1.4, lr=0.5)
    verdict = diff(source, saved("llama"))["text"].splitlines()[-1]
    assert verdict.startswith("equal") and "A's rotary_base, which it did not save" in verdict
    assert "A's scale_depth, which megatron-core 0.21 does not have" in verdict


@pytest.mark.parametrize("changes", [{}, {"vocab_size": None}])
def test_real_rows_are_not_exported_as_padding(changes, saved, run, tmp_path):
    source, small = (
        edit_args(saved("llama", "megatron-dist"), **changes),
        edit_config(saved("llama"), vocab_size=40),
    )
    done = run("reshard", source, tmp_path / "out", "--to", "hf", "--as-model", "--config", small)
    done.assert_refused("vocab_size")


def test_saves_that_cannot_be_read(saved, run):
    hf = saved("mixtral")
    interleaved = edit_args(saved("mixtral", "megatron-dist"), moe_mlp_glu_interleave_size=4)
    run("diff", interleaved, hf, "--as-model").assert_refused("moe_mlp_glu_interleave_size")
    nonsense = edit_args(saved("mixtral", "megatron-dist"), rotary_percent="half")
    run("diff", nonsense, hf, "--as-model").assert_refused("rope share")
    ((cut_short := saved("mixtral", "megatron-dist:layout=bridge")) / "run_config.yaml").write_text(
        "model: ["
    )
    run("diff", cut_short, hf, "--as-model").assert_refused("run_config.yaml")
    (cut_short / "metadata.json").unlink()
    run("diff", cut_short, hf, "--as-model").assert_refused("cut short")


@pytest.mark.parametrize("name", ["apply_layernorm_1p", "layernorm_zero_centered_gamma"])
def test_centred_norms_are_one_more_and_are_not_rounded(name, saved):
    def raised(dtype):
        def change(held):
            held |= {n: (each.float() + 1).to(dtype) for n, each in held.items() if "norm" in n}

        return edit_weights(saved("llama-tied"), change)

    source = edit_args(saved("llama-tied", "megatron:tp=2"), **{name: True})
    assert diff_as_model(source, raised(torch.float32))["equal"]
    assert NORM in diff_as_model(source, raised(torch.bfloat16))["different"]


def test_norms_that_are_stored_with_their_1_are_compared_and_exported(saved, run, tmp_path):
    def lowered(held):
        held |= {name: each.float() - 1 for name, each in held.items() if "norm" in name}

    uncentred = {"apply_layernorm_1p": False, "layernorm_zero_centered_gamma": False}
    source = edit_args(saved("gemma3", "megatron:tp=2"), **uncentred)
    hf = saved("gemma3")
    assert NORM in diff_as_model(source, hf)["different"]
    assert diff_as_model(source, edit_weights(hf, lowered))["equal"]
    export = run("reshard", source, tmp_path / "out", "--to=hf", "--as-model", "--config", hf / "config.json")
    assert export.status == 0, export
    assert diff_as_model(tmp_path / "out", hf)["identical"] == 80


def test_interleaved_rope_is_undone_across_ranks(saved):
    def change(held):
        for name in (name for name in held if "q_proj" in name or "k_proj" in name):
            held[name] = held[name].unflatten(0, (-1, 4, 2)).transpose(1, 2).flatten(0, 2)

    source = edit_args(saved("llama", "megatron:tp=4"), rotary_interleaved=True)
    assert diff_as_model(source, edit_weights(saved("llama"), change))["equal"]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("spec", ["te", "local"])
def test_fsdp_dtensor(spec, original, saved, tmp_path):
    file = original("qwen3-moe", f"megatron:spec={spec}") / "mp_rank_00/model_optim_rng.pt"
    state, held = torch.load(file, weights_only=False), {}
    for name, tensor in state["model"].items():
        if ".linear_fc1.weight" in name:
            held |= dict(zip((f"module.{name}_w", f"module.{name}_v"), tensor.chunk(2), strict=True))
        elif tensor is not None:
            held[f"module.{name}"] = tensor
    dcp.save(state | {"model": held}, checkpoint_id=tmp_path / "fsdp", no_dist=True)
    assert diff_as_model(tmp_path / "fsdp", saved("qwen3-moe"))["equal"]
    assert "rope_theta" in faults(tmp_path / "fsdp", edit_config(saved("qwen3-moe"), rope_theta=1e4))


def test_a_script_finds_the_tracker_and_every_argument(original):
    def convert(request):
        root = request.checkpoint.parent
        assert root / f"iter_{int((root / TRACKER).read_text()):07}" == request.checkpoint
        args = torch.load(request.checkpoint / "common.pt", weights_only=False)["args"]
        assert (args.q_lora_rank, args.norm_epsilon, args.params_dtype) == (None, 2e-5, torch.float32)
        return original("llama", "hf")

    assert outcome_of(convert, model_case("llama", "megatron-dist:tp=2")).verdict == "pass"


@pytest.mark.parametrize("layout", ["common-state", "bridge"])
def test_an_answer_may_have_its_step_in_the_common_state(layout):
    form = f"megatron-dist:optimizer=adam,layout={layout}"
    assert outcome_of(lambda request: request.checkpoint, model_case("llama", form, form)).verdict == "pass"


@pytest.fixture(params=["fsdp", "megatron", "megatron-split", "megatron-hf"])
def verl_run(request, saved, tmp_path):
    actor, hf = tmp_path / "run/global_step_20/actor", saved("llama")
    if request.param == "fsdp":
        shutil.copytree(saved("llama", "verl-fsdp:world=2"), actor)
    else:
        model = actor if request.param == "megatron" else actor / "model"
        has_weights = request.param == "megatron-hf"
        shutil.copytree(
            hf, model / "huggingface", ignore=lambda *_: [] if has_weights else ["model.safetensors"]
        )
        dist = actor / "optimizer" if has_weights else model
        shutil.copytree(saved("llama", "megatron-dist:tp=2"), dist / "dist_ckpt")
        (actor / "transformer_config.json").write_text(json.dumps({"layernorm_epsilon": 2e-5}))
    shutil.copytree(saved("qwen2", "verl-fsdp"), actor.parent / "critic")
    shutil.copytree(saved("qwen2", "verl-fsdp"), tmp_path / "run/global_step_10/actor")
    torch.save({"yielded": 3}, actor.parent / "data.pt")
    (tmp_path / "run" / TRACKER).write_text("20")
    return tmp_path / "run"


@pytest.mark.parametrize("below", ["", "global_step_20", "global_step_20/actor"])
def test_verls_folders_stand_for_the_actor(verl_run, below, saved, run, tmp_path):
    folder, hf = verl_run / below, saved("llama")
    result = diff_as_model(folder, hf)
    assert result["equal"] and ("critic" in str(result["unchecked"])) == ("actor" not in below)
    assert not diff_as_model(folder, edit_weights(saved("llama"), lambda held: held[NORM].add_(1)))["equal"]
    done = run("reshard", folder, tmp_path / "out", "--to", "hf", "--as-model")
    assert done.status == 0, done.err
    torch.testing.assert_close(*(load_file(each / "model.safetensors") for each in (tmp_path / "out", hf)))
    assert run("diff", folder, folder).status == 0


def test_a_megatron_runs_root_stands_for_its_latest_iteration(saved, tmp_path):
    for number, model in ((1, "qwen2"), (2, "llama")):
        shutil.copytree(saved(model, "megatron-dist:layout=bridge"), tmp_path / f"iter_000000{number}")
    torch.save({"step": torch.tensor(2)}, tmp_path / "latest_train_state.pt")
    (tmp_path / TRACKER).write_text("2")
    assert diff_as_model(tmp_path, saved("llama"))["equal"]
    assert "rope_theta" in faults(tmp_path, edit_config(saved("llama"), rope_theta=1e4))


@pytest.mark.parametrize(("epsilon", "equal", "named"), [(1e-6, True, 0), (1e-5, True, 1), (1e-3, False, 0)])
def test_transformers_fixes_the_epsilon_of_latent_norms(epsilon, equal, named, saved):
    a = edit_args(saved("deepseek-v3", "megatron-dist"), layernorm_epsilon=epsilon, norm_epsilon=epsilon)
    b = saved("deepseek-v3")
    edit_config(b, rms_norm_eps=epsilon)
    result = diff_as_model(a, b)
    assert (result["equal"], sum("latent norms" in phrase for phrase in result["unchecked"])) == (
        equal,
        named,
    )
    assert ("latent norms" in faults(a, b)) != equal


def test_its_yarn_turns_the_whole_head(original, saved):
    a = edit_args(saved("glm4-moe", "megatron-dist"), position_embedding_type="yarn")
    assert "partial_rotary_factor is 1.0" in faults(a, original("glm4-moe", "hf"))
    b = edit_config(saved("glm4-moe"), rope_scaling=YARN)
    assert "partial_rotary_factor is 1.0" in faults(a, b)


@pytest.mark.parametrize("forms", [("hf", "megatron"), ("megatron-dist", "hf")])
def test_the_forms_decline_yarn_on_part_of_a_head(forms):
    config = builtin_model("glm4-moe").config | {"rope_scaling": YARN}
    with pytest.raises(InputError, match=r"YaRN turns the whole head, and partial_rotary_factor is 0\.5"):
        model_case("glm4-moe", *forms, config=config)
    # Whatever else is wrong with the sizes.
    with pytest.raises(InputError, match="YaRN"):
        model_case("glm4-moe", "hf", "megatron:pp=7", config=config)
    with pytest.raises(InputError, match=r"at any size: .*YaRN turns the whole head"):
        fitting_form("megatron:tp=2", describe(config))
    assert not model_case("glm4-moe", *forms, config=config | {"partial_rotary_factor": 1.0}).codes
