"""megatron-core 0.21 builds each architecture with our names, shapes and chunks, and runs those it can."""

from dataclasses import replace
from functools import cache

import pytest
from megatron.core.dist_checkpointing.dict_utils import nested_values
from megatron.core.dist_checkpointing.mapping import ShardedTensor, apply_factories

from shardcheck.forms.conversion import conversion_of
from shardcheck.impls.megatron_on_cpu import by_chunk
from shardcheck.models.from_transformers import specs_for
from shardcheck.tensors.boxes import Box
from tests.libraries.megatron021.real_models import args_in, built, loaded, logits_of, on_rank, save, sharded
from tests.libraries.megatron021.test_saves import FORM, assert_same, expected_of
from tests.model_helpers import diff_as_model, relatives, staged_model

RUN = [
    *("mistral", "ministral", "ministral3", "granite", "ernie4_5", "glm", "phi3", "qwen2_moe", "exaone_moe"),
    *(
        "hy_v3",
        "deepseek_v2",
        "glm4_moe_lite",
        "youtu",
        "arcee",
        "smollm3",
        "seed_oss",
        "dots1",
        "solar_open",
    ),
    *("helium", "cwm", "qwen3-next", "qwen3_5_text", "qwen3_5_moe_text"),
]
# Gemma scales its embedding in a class of Megatron-Bridge's, and Mamba's kernels need a GPU.
BUILT = ["gemma", "nemotron_h"]


@cache
def spec_of(kind):
    spec = relatives().get(kind) or specs_for([kind], ["any"])[0]
    return replace(spec, config=spec.config | {"dtype": "float32", "torch_dtype": "float32"})


def staged(tmp_path, kind, form):
    keys = spec_of(kind).recipe_keys()
    case, folder = staged_model(tmp_path / form.partition(":")[0], keys.pop("model"), form, **keys)
    return conversion_of(case.request).source, folder / "checkpoint"


def described(tensors):
    return {name: (tuple(one.shape), str(one.dtype).removeprefix("torch.")) for name, one in tensors.items()}


@pytest.mark.parametrize("kind", RUN + BUILT)
def test_every_rank_has_our_tensors_and_saves_our_chunks(kind, tmp_path):
    is_sparse = spec_of(kind).describe().roles().expert_count
    source, folder = staged(
        tmp_path, kind, "megatron-dist:tp=2,layout=common-state" + ",ep=2,etp=1" * bool(is_sparse)
    )
    holding, boxes, args = source.holding, set(), args_in(folder)
    for rank, held in enumerate(holding.ranks):
        with on_rank(source.form.settings, rank, len(holding.ranks)):
            (model,) = built(args)
            assert described(by_chunk([model])) == described(held)
            apply_factories(state := sharded(model))
        for piece in (each for each in nested_values(state) if isinstance(each, ShardedTensor)):
            extent = (1,) * piece.prepend_axis_num + piece.local_shape
            boxes.add((piece.key, Box(piece.global_offset, extent)))
    assert boxes == {(key, box) for key, placed in holding.boxes.items() for _, box in placed}


@pytest.mark.parametrize("kind", RUN + BUILT)
def test_it_loads_our_files_and_saves_an_equal_model(kind, tmp_path):
    (_, ours), (_, original) = (staged(tmp_path, kind, form) for form in (FORM, "hf"))
    with on_rank():
        model, args = loaded(ours)
        result = diff_as_model(save(model, args, tmp_path / "saved"), original)
        assert result["equal"], result["model"]
        if kind in RUN:
            # The two libraries sum a delta rule in different orders.
            assert_same(logits_of(model), expected_of(original), 1e-3 if args.linear_attention_freq else 1e-4)
