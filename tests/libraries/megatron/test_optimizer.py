"""Megatron's distributed optimizer is the second witness of `megatron-dist:optimizer=adam`."""

import shutil
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import pytest
import torch
import torch._dynamo  # Or each rank would import it, for its optimizer.
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.optimizer import DistributedOptimizer, OptimizerConfig, get_megatron_optimizer

from shardcheck.impls.forking import on_ranks
from shardcheck.impls.megatron_on_cpu import model_parallel, stand_ins
from tests.libraries.megatron.real_models import args_of, built
from tests.model_helpers import model_case, outcome_of
from tests.training_helpers import dcp_contents, staged_source

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
FROZEN = ("word_embeddings", "linear_proj")


def on_cpu(make, *arguments, device=None, **options):
    return make(*arguments, device="cpu" if device == "cuda" else device, **options)


def optimizer_stand_ins():
    patches, plain_type = ExitStack(), torch.Tensor.type

    def type_of(tensor, *wanted):
        return plain_type(tensor, *wanted) if wanted else plain_type(tensor).replace("torch.", "torch.cuda.")

    patches.enter_context(patch("torch.Tensor.type", type_of))
    # torch's Adam, unlike the fused one, has a step in each state, which Megatron's load then asks for.
    put = DistributedOptimizer._set_main_param_and_optimizer_states

    def put_with_step(self, parameter, tensors):
        put(
            self, parameter, {"step": self._get_main_param_and_optimizer_states(parameter)["step"], **tensors}
        )

    patches.enter_context(patch.object(DistributedOptimizer, put.__name__, put_with_step))
    for name in ("tensor", "zeros"):
        patches.enter_context(patch.object(torch, name, partial(on_cpu, getattr(torch, name))))
    return patches


def step_load_and_save(side, values, ours, folder):
    settings, config = side.form.settings, side.model.config
    with stand_ins(), model_parallel(settings), optimizer_stand_ins():
        (model,) = built(args_of(side.model, settings), config)
        for name, parameter in model.named_parameters():
            is_frozen = any(t.frozen for t in side.model.tensors.values()) and any(k in name for k in FROZEN)
            parameter.requires_grad_(not is_frozen)
        wrapped = DistributedDataParallel(
            model.config, DistributedDataParallelConfig(use_distributed_optimizer=True), model
        )
        precision = {"bf16": config["dtype"] == "bfloat16", "params_dtype": getattr(torch, config["dtype"])}
        options = OptimizerConfig(lr=0.1, clip_grad=0, use_distributed_optimizer=True, **precision)
        optimizer = get_megatron_optimizer(options, [wrapped], use_gloo_process_groups=False)
        assert optimizer.step()[0]

        metadata = dist_checkpointing.load_content_metadata(str(ours))
        metadata |= {"dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True)}

        def sharded(is_loading):
            state = model.sharded_state_dict(metadata=metadata)
            return {
                "model": state,
                "optimizer": optimizer.sharded_state_dict(state, is_loading, metadata=metadata),
            }

        dist_checkpointing.save(sharded(False), str(folder / "stepped"))
        loaded = dist_checkpointing.load(sharded(True), str(ours))
        model.load_state_dict(loaded["model"])
        optimizer.load_state_dict(loaded["optimizer"])
        assert_holds(optimizer, model, side.holding.ranks[torch.distributed.get_rank()], values)
        dist_checkpointing.save(sharded(False), str(folder / "resumed"))


def assert_holds(chain, model, held, values):
    """Each rank has a flat range of each of its parameters' state."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    for optimizer in chain.chained_optimizers:
        for parameter in optimizer.model_param_gbuf_map:
            kept = optimizer._get_model_param_range_map(parameter)["param"]
            state = optimizer._get_main_param_and_optimizer_states(parameter)
            for kind, key in {"master": "param", "exp_avg": "exp_avg", "exp_avg_sq": "exp_avg_sq"}.items():
                expected = values(held[f"{names[parameter]}.{kind}"]).flatten()[kept.start : kept.end]
                assert torch.equal(state[key], expected), (names[parameter], kind)


@pytest.mark.parametrize(
    ("model", "sizes"),
    [("llama-frozen-tied", "tp=2"), ("qwen3-four-layers", "pp=2"), ("qwen3-moe-square", "tp=2,ep=2,etp=1")],
)
def test_the_optimizer_saves_our_keys_and_chunks_and_loads_our_state(model, sizes, tmp_path):
    form = f"megatron-dist:{sizes},spec=local,optimizer=adam"
    side, ours, values = staged_source(tmp_path, model, form)
    for name in ("stepped", "resumed"):
        (tmp_path / name).mkdir()
    on_ranks(len(side.holding.ranks), partial(step_load_and_save, side, values, ours, tmp_path))

    mine, stepped = (
        {k: v[1:3] for k, v in dcp_contents(root).items()} for root in (ours, tmp_path / "stepped")
    )
    assert mine == stepped
    outcome = outcome_of(
        lambda request: shutil.copytree(tmp_path / "resumed", request.output / "real"),
        model_case(model, form, form),
    )
    assert outcome.verdict == "pass", outcome.message
