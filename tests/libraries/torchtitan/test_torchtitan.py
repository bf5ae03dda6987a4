"""A round trip would hide a mistake that both of an adapter's directions share, so logits judge one."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from shardcheck import read_output
from shardcheck.impls.torchtitan import loaded
from shardcheck.models.catalogue import builtin_model
from tests.helpers import run_suite
from tests.model_helpers import staged_model

TOKENS = torch.tensor([3, 31, 17, 30, 8, 23, 0, 26, 5, 11, 29, 14])


def test_a_round_trip_passes_every_case():
    run = run_suite("--impl=torchtitan", "--impl-min-pass=5")
    assert run.status == 0, run.output


def attention(q, k, v, attention_metadata, **options):
    """In place of a kernel that needs a GPU or a compiler."""
    heads_first = (each.transpose(0, 1) for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(
        *heads_first, is_causal=True, **options
    ).transpose(0, 1)


# torchtitan's models fix the epsilon.
@pytest.mark.parametrize(("name", "epsilon"), [("llama", 1e-5), ("qwen3", 1e-6)])
def test_what_from_hf_gives_its_model_computes_the_logits_of_transformers(name, epsilon, tmp_path):
    config = builtin_model(name).config | {"rms_norm_eps": epsilon}
    folder = staged_model(tmp_path, name, config=config)[1] / "checkpoint"
    model, _ = loaded(config, read_output(folder))
    for layer in model.layers.values():
        layer.attention.inner_attention.forward = attention
    with torch.no_grad():
        expected = AutoModelForCausalLM.from_pretrained(folder)(TOKENS[None]).logits[0]
        torch.testing.assert_close(model(TOKENS, torch.arange(len(TOKENS))), expected, rtol=0, atol=1e-4)
