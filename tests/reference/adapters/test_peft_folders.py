import json

import pytest
import torch
from hypothesis import given, settings

from shardcheck import Refusal, Unsupported
from shardcheck.impls.reference import Reference
from shardcheck.reference.adapters import load_peft, merge_peft
from tests.adapter_helpers import inputs_of, peft_recipes
from tests.helpers import cases_of, outcomes

MODULE = "model.layers.0.q_proj"


@pytest.fixture
def folder(tmp_path):
    return inputs_of("adapter-load/peft-plain", tmp_path) / "adapter"


def configure(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@settings(max_examples=40)
@given(peft_recipes())
def test_the_reference_merges_as_the_oracle_does(recipe):
    (outcome,) = outcomes(Reference, cases_of(recipe)).values()
    assert outcome.verdict == "pass", outcome.message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_may_have_a_bom_and_crlf(folder, encoding):
    path = folder / "adapter_config.json"
    path.write_bytes(
        json.dumps(json.loads(path.read_text()), indent=2).replace("\n", "\r\n").encode(encoding)
    )
    assert load_peft(folder).modules[MODULE].scale == 4


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("r", 0),
        ("r", "2"),
        ("lora_alpha", float("inf")),
        ("use_rslora", "false"),
        ("target_modules", None),
        ("target_modules", "("),
        ("alpha_pattern", {"[": 1}),
        ("rank_pattern", {"q_proj": -1}),
        ("peft_type", None),
    ],
)
def test_a_bad_field_is_named_with_its_file(folder, key, value):
    configure(folder, **{key: value})
    with pytest.raises(Refusal, match=rf"adapter_config\.json: .*{key}") as caught:
        load_peft(folder)
    assert caught.value.code == "invalid_document"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("peft_type", "IA3"),
        ("lora_bias", True),
        ("init_lora_weights", "pissa"),
        ("ensure_weight_tying", True),
    ],
)
def test_an_option_that_the_rules_do_not_cover_is_not_ignored(folder, key, value):
    configure(folder, **{key: value})
    with pytest.raises(Unsupported, match=key):
        load_peft(folder)


def test_merging_a_state_dict_leaves_it_unchanged_and_follows_the_flag(folder):
    configure(folder, fan_in_fan_out=True)
    adapter = load_peft(folder)
    base = {f"{name}.weight": torch.ones(3, 4) for name in adapter.modules}
    module = adapter.modules[MODULE]
    assert torch.equal(merge_peft(base, adapter)[f"{MODULE}.weight"], 1 + 4 * (module.b @ module.a).T)
    assert all((tensor == 1).all() for tensor in base.values())


def test_a_quantised_weight_is_not_merged_into(folder):
    adapter = load_peft(folder)
    base = {f"{name}.weight": torch.ones(4, 3, dtype=torch.int8) for name in adapter.modules}
    with pytest.raises(Refusal, match="int8"):
        merge_peft(base, adapter)


def test_dora_does_not_divide_by_zero(tmp_path):
    adapter = load_peft(inputs_of("adapter-load/peft-dora", tmp_path) / "adapter")
    base = {f"{name}.weight": -module.scale * module.b @ module.a for name, module in adapter.modules.items()}
    with pytest.raises(Refusal, match="a merged row is zero"):
        merge_peft(base, adapter)


def test_a_saved_base_reaches_the_head_that_is_tied_to_it():
    (case,) = cases_of("""
        operation = "merge_adapter"
        tensors = { "wte.weight" = [3, 2], "head.weight" = { tied_to = "wte.weight" } }
        kinds = { wte = "embedding" }
        adapter = { save = ["wte.weight"], config = { r = 2, target_modules = ["wte"] } }
    """)
    # The base counts from 1 to 6, and the saved values lie between -1 and 1.
    assert abs(case.tensors["rank0/head.weight"]).max() <= 1
    assert outcomes(Reference, [case])[case.id].verdict == "pass"
