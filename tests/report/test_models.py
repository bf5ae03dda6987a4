"""The picture of a model, and converters against models and forms."""

import pytest

from shardcheck.report.model_picture import draw_model
from shardcheck.report.runs import Result, Run
from shardcheck.report.scores import conversions


def result(model="llama", source="hf", target="hf", wrong=(), verdict="wrong", grade="values"):
    fields = {"model": model, "source_form": source, "target_form": target, "wrong_tensors": tuple(wrong)}
    return Result(f"a/{model}{source}{verdict}", "convert_model", grade, (), (), verdict, "", **fields)


def marks(picture):
    return {
        (module, layer): cell
        for module, cells in picture.rows
        for layer, cell in zip(picture.layers, cells, strict=True)
        if cell[0]
    }


def test_a_stages_own_layer_number_is_drawn_at_the_models_layer():
    wrong = ["rank3/decoder.layers.0.mlp.linear_fc2.weight"]
    picture = draw_model(result("llama-deep", target="megatron:tp=2,pp=2", wrong=wrong))
    assert marks(picture) == {("decoder.layers.*.mlp.linear_fc2.weight", 6): (1, 2)}
    assert picture.layers == (None, *range(12))


@pytest.mark.parametrize(
    ("name", "module", "tensors"),
    [("7.up_proj.weight", "*.up_proj.weight", 12), ("gate_up_proj", "gate_up_proj", 1)],
)
def test_experts_share_a_cell_under_the_naming_that_the_answer_used(name, module, tensors):
    picture = draw_model(result("qwen3-moe-many-experts", wrong=[f"model.layers.1.mlp.experts.{name}"]))
    assert marks(picture) == {(f"model.layers.*.mlp.experts.{module}", 1): (1, tensors)}
    assert sum("experts" in module for module, _ in picture.rows) == (3 if tensors > 1 else 2)


def test_an_extra_tensor_gets_a_place():
    picture = draw_model(result(wrong=["model.layers.9.extra", "lm_head.weight"]))
    assert marks(picture) == {("model.layers.*.extra", 9): (1, 1), ("lm_head.weight", None): (1, 1)}


@pytest.mark.parametrize("unknown", [{"model": "mine"}, {"target": "later:tp=2"}, {"target": "vllm:tp=7"}])
def test_of_an_unknown_model_or_form_only_the_wrong_tensors_are_drawn(unknown):
    picture = draw_model(result(wrong=["h.3.w"], **unknown))
    assert picture.rows == (("h.*.w", ((1, 1),)),) and "Only the wrong" in picture.note


def rows_of(*results):
    return conversions([Run("x", "", "", {one.case: one for one in results})])


def test_an_architecture_with_no_column_is_called_right_only_if_it_passed():
    verdicts = {"llama": "pass", "opt": "pass", "bloom": "unproven", "mpt": "crash", "phi": "wrong"}
    (row,) = rows_of(*(result(model, verdict=verdict) for model, verdict in verdicts.items()))
    assert row.others(["llama"], failed=True) == ["phi", "mpt"]
    assert row.others(["llama"], failed=False) == ["opt"]


def test_rows_are_by_forms_with_the_wrong_first_and_count_only_valid_cases():
    wrong, right = rows_of(
        result(verdict="pass"),
        result(verdict="accepted", grade="structure"),
        result("llama-tied", "hf:files=3,quant=fp8"),
        result(source="dcp", verdict="unsupported"),
    )
    assert (wrong.source, wrong.by_architecture) == ("hf:quant=fp8", {"llama": {"wrong": 1}})
    assert (right.source, right.by_architecture) == ("hf", {"llama": {"pass": 1}})


@pytest.mark.parametrize(
    ("wrong", "right", "conditions"),
    [
        (["tp=2,pp=2", "tp=1,pp=4"], ["tp=2,pp=1", "tp=1,pp=1"], ["source pp > 1"]),
        (["tp=2,pp=2"], ["tp=4,pp=2"], []),
        ([], ["tp=1"], []),
    ],
)
def test_a_condition_holds_of_every_wrong_answer_and_sets_some_right_one_apart(wrong, right, conditions):
    sizes = {"wrong": wrong, "pass": right}
    (row,) = rows_of(*(result(source=f"megatron:{s}", verdict=v) for v in sizes for s in sizes[v]))
    assert row.conditions == conditions


def test_a_size_is_not_blamed_for_what_one_model_brings():
    (row,) = rows_of(result("llama-deep", "dcp:world=2"), result("llama", "dcp:world=1", verdict="pass"))
    assert row.conditions == ["the model llama-deep"]
