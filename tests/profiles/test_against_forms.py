"""The tensor parallel profiles, which are statements, against the forms of their systems, which are views."""

import numpy as np
import pytest

from shardcheck.corpus.sources import stored_fragments, stored_tensors
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import builtin_model
from shardcheck.strategies import profiles
from shardcheck.tensors.evaluation import Evaluator
from tests.helpers import cases_of

# With four ranks, two have each KV head.
each_size = pytest.mark.parametrize("ranks", [2, 4])
SPEC = builtin_model("llama")


def case_of(side, parts_of, ranks):
    keys = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim")
    sizes = profiles._Sizes(ranks, *(SPEC.config[key] for key in keys), SPEC.config["vocab_size"])
    (case,) = cases_of(profiles._recipe_of([*parts_of(sizes)], side, ranks))
    return case


def held(form):
    form = Form.parse(form)
    return form.hold(form.dress(SPEC.describe())).ranks


@each_size
def test_hf_to_tp_asks_for_what_the_form_vllm_holds(ranks):
    case, views = case_of("target", profiles._engine_parts, ranks), held(f"vllm:tp={ranks}")
    evaluate, targets = Evaluator(stored_tensors(case)), case.request["targets"]
    assert len(targets) == 5 * ranks
    for target in targets:
        view = views[target["rank"]][target["logical_tensor_id"]]
        np.testing.assert_array_equal(case.tensors[target["payload_key"]], evaluate(view), strict=True)


@each_size
def test_megatron_tp_stores_what_the_form_megatron_holds(ranks):
    case, views = case_of("source", profiles._megatron_parts, ranks), held(f"megatron:tp={ranks}")
    whole = {t["logical_tensor_id"]: case.tensors[t["payload_key"]] for t in case.request["targets"]}
    # The profile pads the vocabulary to a smaller multiple.
    stored = [pair for pair in stored_fragments(case) if "embedding" not in pair[0].logical_tensor_id]
    assert len(stored) == 4 * ranks
    for fragment, payload in stored:
        view = views[fragment.rank][fragment.logical_tensor_id]
        np.testing.assert_array_equal(payload, Evaluator(whole)(view), strict=True)
