import pytest
import torch
from safetensors.torch import save_file

import shardcheck
from shardcheck import reference
from shardcheck.contract.errors import InputError
from shardcheck.reference.models.converting import convert_model

ROWS = {"mesh": {"tp": 2}, "shard": [{"match": "*.weight", "dims": {"tp": 0}}]}
TOML = """
[tensors]
"fc.weight" = [4, 3]
[source]
mesh = { tp = 2 }
shard = [{ match = "*", dims = { tp = 0 } }]
"""


def backwards(request):
    fragments = sorted(request.fragments, key=lambda fragment: -fragment.rank)
    return {"rank0/fc.weight": torch.cat([request.load(fragment) for fragment in fragments])}


def seen_by(recipe, **options):
    seen = {}

    def spy(request):
        seen.update(
            {f.logical_tensor_id: (f.dtype, f.global_shape, f.tie_group_id) for f in request.fragments}
        )
        return reference.reshard(request)

    shardcheck.check(spy, recipe, **options)
    return seen


def test_a_recipe_is_a_dict_toml_text_or_a_file(tmp_path):
    (tmp_path / "mine.toml").write_text(TOML.replace("\n", "\r\n"), encoding="utf-8-sig")
    for recipe in ({"tensors": {"fc.weight": (4, 3)}, "source": ROWS}, TOML, tmp_path / "mine.toml"):
        shardcheck.check(reference.reshard, recipe)
        with pytest.raises(AssertionError, match="likely cause: shards joined"):
            shardcheck.check(backwards, recipe)


def test_names_and_shapes_come_from_a_state_dict_with_its_ties():
    model = torch.nn.ModuleDict(
        {"a": torch.nn.Linear(3, 4, bias=False), "b": torch.nn.Linear(3, 4)}
    ).bfloat16()
    model["b"].weight = model["a"].weight
    expected = dict.fromkeys(["a.weight", "b.weight"], ("bfloat16", (4, 3), "a.weight"))
    expected["b.bias"] = ("bfloat16", (4,), None)
    assert seen_by({"source": ROWS}, tensors=model.state_dict()) == expected
    assert seen_by({"source": ROWS, "tensors": model.state_dict()}) == expected


def test_names_and_shapes_come_from_a_header_and_can_be_shrunk(tmp_path):
    save_file({"fc.weight": torch.zeros(512, 3, dtype=torch.float16)}, tmp_path / "model.safetensors")
    seen = seen_by({"source": ROWS}, tensors=tmp_path / "model.safetensors", sizes={512: 6})
    assert seen == {"fc.weight": ("float16", (6, 3), None)}


def test_a_declared_cast_changes_the_expected_answer():
    def to_bfloat16(request):
        return {"rank0/w": request.load(request.fragments[0]).bfloat16()}

    shardcheck.check(to_bfloat16, {"tensors": {"w": [300]}}, output_dtype="bfloat16")
    with pytest.raises(AssertionError, match="expected float32"):
        shardcheck.check(to_bfloat16, {"tensors": {"w": [300]}})


def test_declining_is_no_pass_and_a_crash_keeps_its_traceback():
    def declines(request):
        raise shardcheck.Unsupported("rows")

    with pytest.raises(AssertionError, match="unsupported: rows"):
        shardcheck.check(declines, TOML)
    with pytest.raises(ZeroDivisionError):
        shardcheck.check(lambda request: 1 / 0, TOML)


def test_bad_input_names_its_cause(tmp_path):
    with pytest.raises(InputError, match="did you mean 'source'"):
        shardcheck.check(reference.reshard, {"tensors": {"w": [2]}, "sorce": ROWS})
    (tmp_path / "text").write_text("not tensors")
    with pytest.raises(InputError, match="text: has no safetensors header"):
        shardcheck.check(reference.reshard, {}, tensors=tmp_path / "text")


@pytest.mark.parametrize(
    ("function", "tensors", "message"),
    [
        (object(), None, "first takes a function"),
        (reference.reshard, torch.nn.Linear(2, 2), r"state_dict\(\) or a file, not a Linear"),
        (lambda request: request.answer(None), None, "takes a dict of tensors by name.* not NoneType"),
        (lambda request: request.answer(torch.ones(2)), None, "not Tensor"),
        (lambda request: request.answer({"model": {}}), None, "unusable 'model'"),
        (lambda request: request.load("w"), None, "one of request.fragments"),
    ],
)
def test_a_wrong_argument_says_what_is_wanted(function, tensors, message):
    with pytest.raises(TypeError, match=message):
        shardcheck.check(function, {"tensors": {"w": [2]}}, tensors=tensors)


def test_a_size_that_no_tensor_has_is_pointed_out():
    with pytest.warns(UserWarning, match="no tensor has a dimension of 4069"):
        shardcheck.check(reference.reshard, {"tensors": {"w": [4]}, "dtype": torch.float16}, sizes={4069: 8})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tensors]\nembed.weight = [5, 3]", 'quotes if its name has dots, as in "embed.weight"'),
        ("[tensors]\nw = [5]\ndtype = 'int8'", "move it above the first table"),
        ("tensors.w = [5]\n[source.shard]\nmatch = '*'", "double brackets"),
    ],
)
def test_slips_in_toml_are_explained(text, message):
    with pytest.raises(InputError, match=message):
        shardcheck.check(reference.reshard, text)


@pytest.mark.parametrize(
    ("reads", "writes", "model"),
    [("hf", "hf:quant=fp8-block", "llama-blocks"), ("hf:adapter=lora-mix", "hf", "llama-square")],
)
def test_forms_that_must_be_asked_for_are_asked_for_by_the_call(reads, writes, model):
    shardcheck.check(convert_model, reads=reads, writes=writes, model=model)
    with pytest.raises(AssertionError, match=": wrong: "):
        shardcheck.check(lambda request: [{}], reads=reads, writes=writes, model=model)


def test_a_recipe_may_use_a_statement_that_must_be_asked_for():
    recipe = {"tensors": {"a": [4, 3], "b": [4, 3]}, "statements": ["a, b -> c, stack=0"]}
    assert seen_by(recipe).keys() == {"a", "b"}
