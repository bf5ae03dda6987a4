"""Real megatron-core builds each model, one rank after another, and has our names, shapes and chunks."""

import pytest
import torch.distributed as dist
from megatron.core.dist_checkpointing.dict_utils import nested_values
from megatron.core.dist_checkpointing.mapping import ShardedObject, ShardedTensor, apply_factories
from torch.distributed.checkpoint import FileSystemReader
from torch.testing._internal.distributed.fake_pg import FakeStore

from shardcheck.contract.errors import Refusal
from shardcheck.forms.conversion import conversion_of
from shardcheck.forms.form import Form
from shardcheck.impls.megatron_on_cpu import by_chunk, model_parallel, stand_ins
from shardcheck.models.catalogue import builtin_model, describe
from shardcheck.systems.megatron.saved import run_of
from shardcheck.systems.megatron.tensors import Tensors
from shardcheck.tensors.boxes import Box
from tests.libraries.megatron.real_models import args_of, built, sharded
from tests.model_helpers import staged_model

DENSE = ["llama-deep", "qwen2-tied", "qwen3-four-layers"]
SPARSE = ["mixtral-four-layers", "qwen3-moe-square", "deepseek-v3", "gpt-oss-four-layers"]
SIZES = [
    *((model, sizes) for model in DENSE for sizes in ("tp=4", "tp=2,pp=2,vpp=2", "pp=2,first_stage=1")),
    *((model, "tp=2,pp=2,vpp=2,ep=2,etp=1") for model in SPARSE),
    *((model, "pp=2,ep=2,last_stage=1") for model in SPARSE),
    *((model, "tp=2,ep=2") for model in SPARSE[:3]),
    *((model, "etp=2") for model in SPARSE[:3]),
    ("llama-tied", "tp=2"),
    ("glm4-moe", "tp=2,pp=2,ep=2,etp=1"),
    ("llama-many-heads", "tp=3"),
    ("llama-deep", "pp=4,vpp=2,first_stage=2,last_stage=2"),
    ("mixtral", "tp=2,ep=3,etp=1"),
    ("deepseek-v3-mtp", "tp=2,pp=2,ep=2"),
    ("deepseek-v3-mtp", "ep=2"),
    ("deepseek-v3-no-query-rank", "tp=2"),
]
CHECKS = [(model, f"{sizes},spec={spec}") for model, sizes in SIZES for spec in ("te", "local")]
CHECKS += [(model, "tp=2,ep=2,etp=1,spec=te-sequential") for model in SPARSE]


def each_rank(world, settings, args, config):
    for rank in range(world):
        dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=world)
        try:
            with stand_ins(), model_parallel(settings):
                yield rank, built(args, config)
        finally:
            dist.destroy_process_group()


def described(tensors):
    return {name: (tuple(one.shape), str(one.dtype).removeprefix("torch.")) for name, one in tensors.items()}


@pytest.mark.parametrize(("model", "sizes"), CHECKS)
def test_every_rank_has_our_tensors_and_saves_our_chunks(model, sizes, tmp_path):
    case, staged = staged_model(tmp_path, model, f"megatron-dist:{sizes}")
    source, folder = conversion_of(case.request).source, staged / "checkpoint"
    args = args_of(source.model, source.form.settings)
    holding, boxes, objects = source.holding, set(), set()
    for rank, chunks in each_rank(len(holding.ranks), source.form.settings, args, source.model.config):
        assert described(by_chunk(chunks)) == described(holding.ranks[rank])
        apply_factories(state := sharded(chunks))
        for piece in nested_values(state):
            if isinstance(piece, ShardedTensor):
                assert piece.global_shape == holding.whole[piece.key].shape
                extent = (1,) * piece.prepend_axis_num + piece.local_shape
                boxes.add((piece.key, rank, Box(piece.global_offset, extent)))
            elif isinstance(piece, ShardedObject):
                objects.add(piece.unique_key)
    ours = {(key, rank, box) for key, placed in holding.boxes.items() for rank, box in placed}
    assert ours <= boxes
    assert {(key, box) for key, _, box in ours} == {(key, box) for key, _, box in boxes}
    if "local" in sizes:
        assert FileSystemReader(folder).read_metadata().state_dict_metadata.keys() == {
            *holding.whole,
            *objects,
        }


@pytest.mark.parametrize(
    ("name", "changes", "vpp", "more"),
    [
        ("llama", {"num_hidden_layers": 5}, 2, {"pipeline_model_parallel_layout": "Et|(tt|)*2,L"}),
        ("deepseek-v3-mtp", {"num_hidden_layers": 4}, 2, {"pipeline_model_parallel_layout": "Et|t|ttm|L"}),
        ("deepseek-v3-mtp", {"tie_word_embeddings": True}, 1, {}),
        (
            "llama-tied",
            {"num_hidden_layers": 6},
            2,
            {"account_for_embedding_in_pipeline_split": True, "account_for_loss_in_pipeline_split": True},
        ),
    ],
)
def test_what_only_real_runs_choose_is_read_from_their_args(name, changes, vpp, more):
    model = describe(builtin_model(name).config | changes)
    settings = Form.parse(f"megatron:pp=2,vpp={vpp}").settings
    args = args_of(model, settings) | more
    tensors = Tensors(model, run_of(model, args))
    for rank, chunks in each_rank(2, settings, args, model.config):
        assert described(by_chunk(chunks)) == described(tensors.of_rank(rank))


@pytest.mark.parametrize(
    ("name", "sizes", "world"),
    [
        ("llama", "tp=3", 3),
        ("llama-many-heads", "tp=4", 4),
        ("qwen3", "pp=2", 2),
        ("llama", "pp=2,vpp=2", 2),
        ("qwen3", "pp=2,first_stage=5", 2),
        ("llama", "ep=2", 2),
        ("mixtral", "ep=4", 4),
        ("mixtral", "etp=3", 3),
        ("gpt-oss", "tp=2", 2),
    ],
)
def test_megatron_too_refuses_what_we_refuse(name, sizes, world):
    model, form = builtin_model(name).describe(), Form.parse(f"megatron:{sizes},spec=local")
    with pytest.raises(Refusal):
        form.hold(model)
    with pytest.raises((ValueError, AssertionError)):
        [*each_rank(world, form.settings, args_of(model, form.settings), model.config)]
