"""transformers is the second witness of the built-in models, and of the forms `hf` and `hf-stacked`."""

import pytest
import torch
import transformers
from safetensors.torch import load_file

from shardcheck.models.catalogue import builtin_models
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.evaluation import Evaluator
from tests.model_helpers import model_case, outcome_of, staged_model

SMALL = [name for name, spec in builtin_models().items() if not spec.large]


def load(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    kind = getattr(transformers, config.architectures[0])
    return kind.from_pretrained(folder, output_loading_info=True, experts_implementation="eager")


@pytest.mark.parametrize("form", ["hf:files=3", "hf-stacked"])
@pytest.mark.parametrize("name", builtin_models())
def test_it_loads_each_model_and_holds_our_tensors(name, form, tmp_path):
    case, inputs = staged_model(tmp_path, name, form)
    ours = builtin_models()[name].describe()
    model, info = load(inputs / "checkpoint")
    assert not info["missing_keys"] and not info["mismatched_keys"]
    optional = {key for key, tensor in ours.tensors.items() if tensor.optional}
    built = ours.without({ours.tensors[key].optional for key in optional})
    assert {*info["unexpected_keys"]} <= optional | (ours.in_memory.keys() - built.in_memory.keys())

    held, expected = model.state_dict(), Evaluator(case.origins["stored"]).all(built.in_memory)
    assert held.keys() == expected.keys()
    assert [
        key for key in held if not torch.equal(held[key].double(), to_torch(expected[key]).double())
    ] == []
    buffers = {key for key, _ in model.named_buffers() if key in held}
    assert buffers == {key for key, tensor in built.tensors.items() if tensor.buffer}

    tokens = transformers.AutoTokenizer.from_pretrained(inputs / "model")(
        2 * "a bad cafe", return_tensors="pt"
    )
    assert tokens.input_ids.shape[1] >= 10
    logits = model(tokens.input_ids).logits
    assert logits.isfinite().all() and logits.std() > 0.1


@pytest.mark.parametrize("name", SMALL)
def test_it_saves_each_model_under_our_names_and_is_judged_right(name):
    def save(request):
        load(request.checkpoint)[0].save_pretrained(request.output)
        stored = {key for key, t in builtin_models()[name].describe().tensors.items() if not t.optional}
        assert load_file(request.output / "model.safetensors").keys() == stored

    outcome = outcome_of(save, model_case(name), drops=["mtp"])
    assert outcome.verdict == "pass", outcome.message
