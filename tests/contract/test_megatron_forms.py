import enum
from argparse import Namespace
from dataclasses import replace

import numpy as np
import pytest
import torch

from shardcheck.authoring.sweeps.choosing import model_cases
from shardcheck.contract.errors import Refusal
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import builtin_model
from shardcheck.reference.models.converting import convert_model
from shardcheck.systems.megatron.layout import run_for
from shardcheck.systems.megatron.saved import as_ranks_show, run_of, whole_as_saved
from shardcheck.systems.megatron.tensors import EMBEDDING, HEAD, Tensors
from shardcheck.tensors.views import names_in
from tests.model_helpers import model_case, outcome_of, staged_model


def described(name, **changes):
    spec = builtin_model(name)
    return replace(spec, config={**spec.config, **changes}).describe()


def layers_of(held):
    """The global layer of each local one, by chunk."""
    chunks = {}
    for name, view in held.items():
        if name.endswith("linear_proj.weight"):
            chunks.setdefault(name.split("decoder")[0], []).append(int(next(names_in(view)).split(".")[2]))
    return [*chunks.values()]


@pytest.mark.parametrize(
    ("layers", "args", "expected"),
    [
        (8, {"virtual_pipeline_model_parallel_size": 2}, [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]),
        (5, {"decoder_first_pipeline_num_layers": 1}, [[[0]], [[1, 2, 3, 4]]]),
        (5, {"pipeline_model_parallel_layout": "Et|(tt|)*2,L"}, [[[0], [3, 4]], [[1, 2]]]),
        (
            6,
            {"virtual_pipeline_model_parallel_size": 2, "account_for_loss_in_pipeline_split": True}
            | {"account_for_embedding_in_pipeline_split": True},
            [[[0], [3, 4]], [[1, 2], [5]]],
        ),
    ],
)
def test_stages_take_layers_as_args_say(layers, args, expected):
    model = described("llama", num_hidden_layers=layers)
    tensors = Tensors(model, run_of(model, {"pipeline_model_parallel_size": 2, **args}))
    assert [layers_of(tensors.of_rank(rank)) for rank in range(2)] == expected


def test_a_rank_writes_a_folder_if_it_is_first_of_its_copies_on_either_mesh():
    run = run_for(described("qwen3-moe"), Form.parse("megatron:tp=2,ep=4,etp=1").settings)
    assert [name.removeprefix("mp_rank_") for name in run.folders()] == [
        "00_000",
        "01_001",
        "00_002",
        "01_003",
    ]


@pytest.mark.parametrize(
    ("model", "settings", "reason"),
    [
        ("llama", "tp=3", "4 attention heads do not divide among 3 ranks"),
        ("llama-many-heads", "tp=4", "6 KV heads are neither"),
        ("qwen3", "pp=2", "5 layers do not divide among 2 stages"),
        ("qwen3", "pp=2,first_stage=5", "less 5 at the ends"),
        ("qwen3", "pp=2,first_stage=1,last_stage=1", "less 2 at the ends"),
        ("llama", "pp=2,vpp=2", "does not divide into 2 virtual stages"),
        ("llama", "vpp=2", "need pp above 1"),
        ("llama", "ep=2", "has no experts"),
        ("mixtral", "ep=4", "6 experts do not divide among 4 ranks"),
        ("mixtral", "etp=3", "20 along axis 0 does not divide among 3"),
        ("gpt-oss", "tp=2", "need etp=1"),
        ("qwen3-vl", "tp=1", "no class of Megatron's for qwen3_vl"),
        ("llama-buffer", "tp=1", "ema_decay has no role"),
    ],
)
def test_what_megatron_cannot_have_is_refused_with_the_reason(model, settings, reason):
    with pytest.raises(Refusal, match=reason):
        Form.parse(f"megatron:{settings}").hold(described(model))


@pytest.mark.parametrize("layout", ["E(t*9999)*9999L", "Ex|L", "Et|t|L"])
def test_a_senseless_layout_is_refused(layout):
    with pytest.raises(Refusal, match="layout"):
        run_of(
            described("llama"), {"pipeline_model_parallel_size": 2, "pipeline_model_parallel_layout": layout}
        )


@pytest.mark.parametrize("spec", ["te", "te-sequential", "local"])
@pytest.mark.parametrize("name", ["llama-tied", "qwen3-moe", "deepseek-v3-mtp"])
def test_a_checkpoints_tensors_show_its_choices(name, spec):
    model, form = described(name), Form.parse(f"megatron-dist:tp=2,pp=2,spec={spec}")
    holding = form.hold(model)
    assert whole_as_saved(model, {key: view.shape for key, view in holding.whole.items()}) == holding.whole
    sizes = run_of(model, {"tensor_model_parallel_size": 2, "pipeline_model_parallel_size": 2})
    run = as_ranks_show(sizes, {name: view.shape for held in holding.ranks for name, view in held.items()})
    assert [Tensors(model, run).of_rank(rank) for rank in range(4)] == holding.ranks


def test_the_tensors_show_what_other_releases_do_differently():
    model = described("deepseek-v3-mtp")
    usual = run_for(model, Form.parse("megatron:tp=2").settings)
    other = replace(usual, cuts_down_projections=True, mtp_module="mtp_model_layer")
    shapes = {name: view.shape for name, view in Tensors(model, other).of_rank(0).items()}
    assert shapes["mtp.layers.0.mtp_model_layer.self_attention.linear_kv_down_proj.weight"] == (10, 24)
    assert as_ranks_show(usual, shapes) == other


@pytest.mark.parametrize(
    ("model", "form"),
    [
        ("llama-tied", "megatron:tp=2,pp=2"),
        ("gpt-oss-four-layers", "megatron:tp=2,pp=2,vpp=2,ep=3,etp=1"),
        ("deepseek-v3-mtp", "megatron-dist:tp=2,pp=2,ep=2,etp=1"),
        ("mixtral", "megatron-dist:ep=2,etp=2,spec=local"),
    ],
)
def test_a_source_is_the_answer_in_its_own_form(model, form):
    case = model_case(model, form, form)
    assert outcome_of(lambda request: request.checkpoint, case).verdict == "pass"
    assert outcome_of(convert_model, case).verdict == "pass"


@pytest.mark.parametrize(
    ("rows", "value", "verdict"),
    [(256, 0.5, "pass"), (52, 0, "pass"), (64, 0.5, "pass"), (64, np.nan, "wrong"), (50, 0, "wrong")],
)
def test_the_vocabulary_may_be_padded_to_any_size_with_finite_values(rows, value, verdict):
    def convert(request):
        ranks = convert_model(request)
        for name in (EMBEDDING, HEAD):
            whole = torch.cat([*(held[name] for held in ranks)])[:52]
            padded = torch.cat([whole, torch.full((204, 24), value)])[:rows]
            for held, shard in zip(ranks, padded.chunk(2), strict=True):
                held |= {name: shard, "output_layer._extra_state": None}
        return ranks

    assert outcome_of(convert, model_case("llama", "hf", "megatron:tp=2")).verdict == verdict


def test_free_padding_excuses_no_row_of_the_vocabulary():
    def convert(request):
        ranks = convert_model(request)
        ranks[1][HEAD][19:] = 0.5
        return ranks

    assert outcome_of(convert, model_case("llama", "hf", "megatron:tp=2")).verdict == "wrong"


class Backend(enum.Enum):
    AUTO = 1


def test_an_answer_may_be_a_training_runs_whole_folder(tmp_path):
    _, staged = staged_model(tmp_path, "llama", "megatron:pp=2", "hf")

    def convert(request):
        for file in (staged / "checkpoint").glob("*/*.pt"):
            stored = torch.load(file, weights_only=False)
            stored |= {"args": Namespace(backend=Backend.AUTO), "rng_state": [np.random.get_state()]}
            (folder := request.output / "iter_0000007" / file.parent.name).mkdir(parents=True)
            torch.save(stored, folder / file.name)
        (request.output / "latest_checkpointed_iteration.txt").write_text("7\n")

    assert outcome_of(convert, model_case("llama", "hf", "megatron:pp=2")).verdict == "pass"


def test_sizes_that_folders_cannot_hold_are_only_in_memory():
    case = model_case("mixtral", "megatron:ep=2,etp=2", "hf")
    assert outcome_of(convert_model, case).verdict == "pass"
    assert outcome_of(lambda request: request.checkpoint, case).verdict == "unsupported"


def test_a_target_has_uneven_stages_only_if_asked():
    def stages(source, target, side):
        _, made = model_cases([], Form.parse(source), Form.parse(target), [builtin_model("qwen2-tied")])
        return {case.request[side]["settings"].get("first_stage") for case in made}

    assert stages("megatron:tp=1", "hf", "source_form") == {None, 1, 2}
    assert stages("hf", "megatron:tp=1", "target_form") == {None}
    assert stages("hf", "megatron:tp=1,first_stage=1", "target_form") == {1}
