"""Each of Megatron's own arguments is changed in turn. If that changes the logits, `diff` must notice."""

from argparse import ArgumentParser, Namespace

import pytest
import torch
from megatron.training.arguments import add_megatron_arguments

from shardcheck.contract.errors import Refusal
from shardcheck.systems.megatron.arguments import config_fields
from tests.libraries.megatron021.real_models import ON_A_CPU, built, loaded, logits_of, on_rank, save
from tests.libraries.megatron021.test_saves import MODELS, folders
from tests.model_helpers import diff_as_model

FLAGS = (
    "swiglu",
    "squared_relu",
    "quick_geglu",
    "group_query_attention",
    "untie_embeddings_and_output_weights",
)
# Values that a type does not suggest, and arguments that work only together.
SPECIAL = [
    {"window_size": (3, 0)},
    {"window_size": (3, 0), "window_attn_skip_freq": 2},
    {"no_rope_freq": 2},
    {"moe_router_num_groups": 2, "moe_router_group_topk": 1},
    {"moe_router_load_balancing_type": "sinkhorn"},
    {"use_mup": True, "mup_attn_scale_power": 0.5, "mup_embedding_mult": 2.0},
    {"use_mup": True, "mup_attn_scale_power": 0.5, "mup_base_hidden_size": 12},
    {"position_embedding_type": "yarn", "rotary_scaling_factor": 2.0},
    {"swiglu": False, "quick_geglu": True},
    {"softmax_scale": 0.1},
    {"beta_fast": 0.5},
]
# These only round otherwise, leave memory unwritten or need more ranks.
IDLE = {*ON_A_CPU, "bf16", "fp16", "perform_initialization", "pipeline_model_parallel_size"}


def changes(args):
    parser = add_megatron_arguments(ArgumentParser())
    for action in {action.dest: action for action in parser._actions}.values():
        name, now = action.dest, getattr(args, action.dest, None)
        if name in IDLE or not (name in config_fields() or name in FLAGS or name.startswith("yarn_")):
            continue
        if isinstance(now, bool):
            yield {name: not now}
        elif action.choices:
            yield from ({name: choice} for choice in action.choices if choice != now)
        elif action.type in (int, float):
            yield {name: 2 * (now or 1) if action.type is int else (now or 1) * 0.5}
    yield from ({"layernorm_epsilon": 0.1}, *SPECIAL)


@pytest.mark.parametrize(
    ("name", "least"), [("llama", 20), ("mixtral", 25), ("deepseek-yarn", 20), ("groups", 25)]
)
def test_whatever_changes_the_logits_is_unequal_or_refused(name, least, tmp_path):
    ours, original = folders(tmp_path, *MODELS[name])
    noticed, missed = [], []
    with on_rank():
        model, args = loaded(ours)
        weights, before = model.state_dict(), logits_of(model)
        for number, change in enumerate(changes(args)):
            changed = Namespace(**vars(args) | change)
            try:
                (other,) = built(changed)
                other.load_state_dict(weights, strict=False)
                after = logits_of(other)
            except Exception:  # Megatron refuses it, or it needs a GPU or other shapes.
                continue
            if not torch.allclose(after, before, rtol=0, atol=1e-5):
                saved = save(other, changed, tmp_path / str(number))
                try:
                    is_equal = diff_as_model(saved, original)["equal"]
                except Refusal:
                    is_equal = False
                (missed if is_equal else noticed).append(change)
    assert missed == [] and len(noticed) >= least
