"""Real transformers as the witness of a model of the user's own."""

import torch
import transformers

from shardcheck.authoring.models.making import made_whole
from shardcheck.models.from_transformers.library import class_of
from shardcheck.tensors.arrays import to_torch
from shardcheck.tensors.evaluation import Evaluator
from tests.model_helpers import model_case, outcome_of


def check_with_transformers(spec):
    """Gives the model that it loaded."""
    case, ours, loaded = model_case(**spec.recipe_keys()), spec.describe(), []
    expected = Evaluator(made_whole(case).origins["stored"]).all(ours.without({"mtp"}).in_memory)
    unbuilt = ours.tensors.keys() - ours.without({"mtp"}).tensors.keys()

    def load_and_save(request):
        kind, config = class_of(request.config), transformers.AutoConfig.from_pretrained(request.checkpoint)
        model, info = kind.from_pretrained(request.checkpoint, config=config, output_loading_info=True)
        assert not info["missing_keys"] and not info["mismatched_keys"], info
        assert unbuilt or not info["unexpected_keys"], info
        held = model.state_dict()
        assert held.keys() == expected.keys(), held.keys() ^ expected.keys()
        for name, tensor in held.items():
            assert torch.equal(tensor.double(), to_torch(expected[name]).double()), name
        model.save_pretrained(request.output)
        loaded.append(model)

    def save_as_held(request):
        loaded[0].save_pretrained(request.output, save_original_format=False)

    is_renamed = ours.tensors.keys() != ours.in_memory.keys() - ours.ties.keys()
    for function in (load_and_save, save_as_held)[: 1 + is_renamed]:
        outcome = outcome_of(function, case, drops=["mtp"])
        assert outcome.verdict == "pass", outcome.message
    return loaded[0]
