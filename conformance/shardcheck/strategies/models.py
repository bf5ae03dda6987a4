"""Recipes for `convert_model`. Each shrinks towards an unchanged model on one rank."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from hypothesis import assume, reject
from hypothesis import strategies as st

from shardcheck.authoring.sweeps.sweeping import defects_for
from shardcheck.corpus.case import Case
from shardcheck.forms.catalogue import form_names
from shardcheck.forms.conversion import OPERATION
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import ModelSpec, builtin_models
from shardcheck.models.configs import Config
from shardcheck.strategies.choices import Choices
from shardcheck.strategies.generating import Document, cases_of

_SIZES = (1, 2, 3, 4, 5, 6, 8)
_WIDTHS = ("intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size")
_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts")


@st.composite
def model_recipes(
    draw: st.DrawFn,
    reads: Sequence[Form],
    writes: Sequence[Form],
    specs: Sequence[ModelSpec],
    grade: str | None,
    features: Collection[str] | None,
) -> tuple[Document, list[Case]]:
    """As `recipes_with_cases`. No forms stand for every form, and no `specs` for every built-in model."""
    choose = Choices(draw, features)
    source = _form(
        choose, reads or [Form(name, {}) for name in form_names() if name != "any"], as_target=False
    )
    target = _form(choose, writes or [Form(name, {}) for name in form_names()], as_target=True)
    specs = specs or [spec for spec in builtin_models().values() if not spec.for_settings]
    spec = choose.pick([spec for spec in specs if spec.large == ("quant" in source.extras)] or specs)
    # Tensors that are listed would not follow another config.
    if not spec.tensors and (config := _varied(choose, spec)) != spec.config:
        spec = replace(spec, name=f"{spec.name}-varied", config=config)
    recipe = {"operation": OPERATION, "purpose": "Generated.", "source": str(source), "target": str(target)}
    recipe |= spec.recipe_keys()
    cases = cases_of(recipe)
    assume(choose.allows(*cases[0].features))
    if grade == "values" or not (grade or choose.sometimes()):
        return recipe, cases
    for defect in draw(st.permutations(defects_for(recipe, choose.number(0, 4)))):
        invalid = cases_of({**recipe, "defect": defect})
        if grade in (None, invalid[-1].grade):
            return {**recipe, "defect": defect}, invalid
    return reject()


def _form(choose: Choices, declared: Sequence[Form], as_target: bool) -> Form:
    form = choose.pick(declared)
    if as_target and not form.kind.sweeps_as_target:
        return form
    settings = dict(choose.pick([{}, *form.kind.sweep]))
    for key in dict.fromkeys(key for swept in form.kind.sweep for key in swept):
        if type(form.settings[key]) is int and choose.sometimes():
            settings[key] = choose.pick(_SIZES)
    drawn = Form(form.name, {**settings, **form.given})
    return drawn if form.admits(drawn, as_target) else form


def _varied(choose: Choices, spec: ModelSpec) -> dict[str, Any]:
    config = dict(json.loads(json.dumps(spec.config)))
    text = config.get("text_config", config)
    if choose.sometimes():
        config["dtype"] = config["torch_dtype"] = choose.pick(["float32", "bfloat16", "float16"])
    if choose.sometimes():
        for table in (config, text):
            table["tie_word_embeddings"] = not spec.config.get("tie_word_embeddings")
    if choose.sometimes():
        text["vocab_size"] += choose.number(1, 40)
    # A list would have to change with the depth, and a hybrid could lose one kind of layer.
    is_uniform = not any(isinstance(value, list) and value for key, value in text.items() if "layer" in key)
    if is_uniform and "linear_key_head_dim" not in text and choose.sometimes():
        text["num_hidden_layers"] = choose.number(1, 2 if spec.large else 12)
    if not spec.large:
        text |= _sizes(choose, text)
    return config


def _sizes(choose: Choices, text: Config) -> dict[str, int]:
    sizes = {key: 4 * choose.number(1, 16) for key in _WIDTHS if key in text and choose.sometimes()}
    if choose.sometimes():
        count = (groups := text.get("n_group") or 1) * choose.number(2, 12 // groups)
        sizes |= {key: count for key in _EXPERTS if key in text}
    if choose.sometimes():
        size = text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"]
        shared = choose.number(1, 4)
        # Latent attention has a key for each head.
        heads = shared * (1 if "kv_lora_rank" in text else choose.number(1, 3))
        width = size if size * text["num_attention_heads"] == text["hidden_size"] else 2 * choose.number(3, 8)
        sizes |= {"num_key_value_heads": shared, "num_attention_heads": heads, "hidden_size": heads * width}
    return sizes
