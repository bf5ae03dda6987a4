"""AutoTP and AutoEP cut transformers' own models on gloo ranks, and witness the forms beneath them."""

import importlib
import shutil
from functools import partial

import deepspeed
import pytest
import torch
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from deepspeed.utils import safe_set_full_fp32_param, safe_set_full_optimizer_state
from transformers import AutoModelForCausalLM

from shardcheck.checkpoints.storage.folders import SourceFolder, locate
from shardcheck.commands.digest import digest
from shardcheck.forms import optimizer as adam
from shardcheck.impls.deepspeed_universal import to_universal
from shardcheck.impls.forking import on_ranks
from shardcheck.opening.formats import BY_NAME, read_checkpoint
from shardcheck.systems.zero.parallel_layout import plan_of
from tests.helpers import cli
from tests.libraries.deepspeed.test_forms import ADAM, assert_is_right, assert_same_files
from tests.model_helpers import diff_as_model, staged_model
from tests.training_helpers import staged_source

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def one_group(module):
    return [{"params": [parameter for parameter in module.parameters() if parameter.requires_grad]}]


def engine_of(module, stage, tp=1, ep=1, groups=one_group, **config):
    # Plain gloo will do, and DeepSpeed's shared-memory collectives would need a compiler.
    importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 100_000},
        "bf16": {"enabled": module.dtype == torch.bfloat16},
        **({"tensor_parallel": {"autotp_size": tp}} if tp > 1 else {}),
        **({"expert_parallel": {"enabled": True, "autoep_size": ep}} if ep > 1 else {}),
        **config,
    }

    def optimizer(_):
        own = groups(module)
        if ep > 1:
            own = split_params_into_different_moe_groups_for_optimizer([g | {"name": id(g)} for g in own])
        return torch.optim.AdamW({k: v for k, v in g.items() if k != "name" or "moe" in g} for g in own)

    engine, *_ = deepspeed.initialize(model=module, optimizer=optimizer, config=config)
    # The engine casts every buffer to its dtype. Models that need one in float32 put it back.
    for name, buffer in module.named_buffers():
        buffer.data = buffers.get(name.replace(".router.", ".gate."), buffer)
    return engine


def save_as_the_form(side, module, values, folder):
    settings, rank = side.form.settings, torch.distributed.get_rank()
    plan = plan_of(side.model, settings)
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(not (name in side.model.tensors and side.model.tensors[name].frozen))

    def groups(module):
        return [
            {
                "params": [*map(module.get_parameter, group)],
                "weight_decay": adam.hyperparameters(n)["weight_decay"],
            }
            for n, group in enumerate(adam.parameter_groups(plan.model))
        ]

    engine = engine_of(module, int(side.form.name[4]), settings["tp"], settings["ep"], groups)
    for _ in range(int(values(adam.STEP)) if side.form.extras else 0):
        # Stage 2 links the moments once, when only the first group has any.
        engine.optimizer._hp_optimizer_states_linked = False
        step(engine)
    for part in (part for part in (*plan.dense, *plan.experts) if rank in part.ranks and side.form.extras):
        for name, view in (entry for group in adam.parameter_groups(part.model) for entry in group.items()):
            parameter, state = module.get_parameter(name), adam.state_of(side.model, view)
            safe_set_full_fp32_param(parameter, values(state[adam.MASTER]).contiguous())
            for kind in adam.MOMENTS:
                safe_set_full_optimizer_state(parameter, values(state[kind]).contiguous(), kind)
            if side.form.name.startswith("zero2"):
                parameter.data.copy_(values(view))
    engine.save_checkpoint(str(folder))


def step(engine):
    tokens = torch.arange(16)[None]
    engine.backward(engine(tokens, labels=tokens).loss)
    engine.step()


def original_of(folder, model):
    original = staged_model(folder / "hf", model)[1] / "checkpoint"
    return original, AutoModelForCausalLM.from_pretrained(original, attn_implementation="eager")


@pytest.mark.parametrize(
    ("model", "form"),
    [
        ("llama", f"zero2-parallel:world=4,tp=2,{ADAM}"),
        ("llama-frozen-tied", "zero3-parallel:world=4,tp=2"),
        ("mixtral", f"zero2-parallel:world=4,ep=2,{ADAM}"),
        ("deepseek-v3-square", "zero3-parallel:world=4,ep=2"),
        ("qwen3-moe", "zero2-parallel:world=4,tp=2,ep=4"),
        ("qwen3-moe", "zero3-parallel:world=4,tp=2,ep=2"),
        ("qwen2", "zero3-parallel:world=2,tp=2"),
        ("deepseek-v3", "zero2-parallel:world=2,ep=2"),
    ],
)
def test_an_engine_saves_our_files_and_diff_finds_them_equal_to_the_model(model, form, tmp_path):
    side, ours, values = staged_source(tmp_path, model, form)
    (original, module), real = original_of(tmp_path, model), tmp_path / "real"
    on_ranks(len(side.holding.ranks), partial(save_as_the_form, side, module, values, real))
    assert_same_files(ours, real, left_out={"ds_config"})
    assert_is_right(real, model, form)
    result = diff_as_model(real, original)
    assert (result["equal"], result["model"]["a"]["form"]) == (True, form.removesuffix(f",{ADAM}")), result


FUSED = {
    "use_default_specs": False,
    "layer_specs": [
        {
            "patterns": [r".*gate_proj\.weight$"],
            "partition_type": "column",
            "shape": [2, -1],
            "partition_dim": 0,
        },
        {
            "patterns": [r".*up_proj\.weight$"],
            "partition_type": "column",
            "shape": [2, -1],
            "partition_dim": 0,
        },
        {"patterns": [r".*down_proj\.weight$"], "partition_type": "row"},
    ],
}


@pytest.mark.parametrize(
    ("model", "world", "frozen", "options"),
    [
        ("qwen3-moe", 4, None, {"stage": 1, "ep": 2, "use_data_before_expert_parallelism": True}),
        ("qwen3-moe", 4, None, {"stage": 3, "ep": 2, "use_data_before_expert_parallelism": True}),
        ("qwen3-moe", 2, "layers.0.mlp.experts.", {"stage": 2, "ep": 2}),
        ("deepseek-v3", 2, None, {"stage": 3, "ep": 2}),
        ("llama", 2, None, {"stage": 2, "tensor_parallel": {"autotp_size": 2, "partition_config": FUSED}}),
    ],
)
def test_saves_that_no_form_has_are_exported_as_their_model(model, world, frozen, options, tmp_path):
    (original, module), real = original_of(tmp_path, model), tmp_path / "real"
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(not frozen or frozen not in name)
    on_ranks(world, lambda: engine_of(module, **options).save_checkpoint(str(real)))
    done = cli("reshard", real, tmp_path / "out", "--to", "hf", "--as-model", "--config", original)
    assert done.returncode == 0, done.stderr
    assert diff_as_model(tmp_path / "out", original)["equal"]


# Before stage 3, ds_to_universal takes only one kind of parallelism at a time.
@pytest.mark.parametrize(("stage", "tp"), [(2, 1), (3, 2)])
def test_a_trained_save_has_the_weights_and_moments_of_its_universal_checkpoint(stage, tp, tmp_path):
    (original, module), real = original_of(tmp_path, "qwen3-moe"), tmp_path / "real"

    def train():
        engine = engine_of(module, stage, tp, ep=2)
        step(engine)
        engine.save_checkpoint(str(real))

    on_ranks(4, train)
    universal = to_universal(real, tmp_path / "universal")
    for folder in (real, universal):
        shutil.copy(original / "config.json", folder)
    assert diff_as_model(real, universal)["equal"] and not diff_as_model(real, original)["equal"]
    ours, theirs = moments_in(real, "deepspeed"), moments_in(universal, "deepspeed-universal")
    assert ours == theirs and "exp_avg.model.layers.0.mlp.experts.w3" in ours


def moments_in(folder, name):
    state = read_checkpoint(
        SourceFolder(locate(folder)), BY_NAME[name]._replace(read=BY_NAME[name].read_state)
    )
    return {name: entry for name, entry in digest(state)["tensors"].items() if name.startswith("exp_avg")}
