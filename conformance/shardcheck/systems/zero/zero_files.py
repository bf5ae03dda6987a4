"""Finding the files of a DeepSpeed ZeRO folder, and checking that they are all of one save."""

from collections.abc import Callable
from typing import Any, NamedTuple

from shardcheck.checkpoints.files import rank_files
from shardcheck.checkpoints.files.archives import Archive
from shardcheck.checkpoints.files.pickles import Substitutes
from shardcheck.checkpoints.files.rank_files import RankFile
from shardcheck.checkpoints.files.state_dicts import number_in
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import understanding
from shardcheck.systems.zero.slices import LAYERS

WHAT = "a file of a ZeRO checkpoint"
ANY_FILE = r".*_(optim|model)_states\.pt"
# Each takes a TP rank, or a pattern for several.
_OPTIMIZER = r"(bf16_)?zero_pp_rank_\d+_mp_rank_{}_optim_states\.pt"
_RANK_MODEL = r"zero_pp_rank_\d+_mp_rank_{}_model_states\.pt"
_ONE_MODEL = "mp_rank_{}_model_states.pt"
EXPERT_FILE = r"layer_\d+_expert_\d+_mp_rank_\d+_model_states\.pt"
_MAX_TAG_BYTES = 255
_STRANGER = (
    "is not a file of this ZeRO checkpoint; copies, pipeline stages and deepspeed.moe's experts are not read"
)

_SUBSTITUTES: Substitutes = {"deepspeed.runtime.zero.config.ZeroStageEnum": int}


class ZeroFiles(NamedTuple):
    """Those of one tensor-parallel rank."""

    stage: int
    # In the order of their ranks. The `saved` of each is its `optimizer_state_dict`.
    optimizers: list[RankFile]
    # One for each rank under stage 3, and otherwise one in all.
    models: list[RankFile]


def load(source: SourceFolder) -> list[ZeroFiles]:
    """By tensor-parallel rank."""
    if not source.is_folder:
        raise Refusal(f"{source.path}: is one file of a ZeRO checkpoint; give its folder", "missing_file")
    if not source.matching(ANY_FILE):
        follow_pointer(source, "latest")
    facts: list[tuple[SourceFile, dict[str, Any]]] = []

    def load_one(tp_rank: str) -> ZeroFiles:
        first = f"zero_pp_rank_0_mp_rank_{tp_rank}_optim_states.pt"
        optimizers = _load_ranks(source, _OPTIMIZER.format(tp_rank), first)
        facts.extend((held.file, _optimizer_facts(held)) for held in optimizers)
        rank_files.check_alike(facts)
        stage, world_size = facts[0][1]["the stage"], facts[0][1]["the world size"]
        rank_files.check_complete({held.rank: held.file for held in optimizers}, world_size)
        states = [held._replace(saved=held.saved["optimizer_state_dict"]) for held in optimizers]
        return ZeroFiles(stage, states, _load_models(source, stage, world_size, tp_rank))

    return _each_tp_rank(source, load_one)


def load_models_alone(source: SourceFolder) -> list[ZeroFiles]:
    """Where there are no optimizer's files to say more. The stage is 2 or 3."""

    def load_one(tp_rank: str) -> ZeroFiles:
        stage = 3 if (ranks := source.matching(_RANK_MODEL.format("00"))) else 2
        first = source.file(ranks[0] if ranks else _ONE_MODEL.format("00"))
        with understanding(first.path, WHAT):
            world_size = int(load_file(first).get("dp_world_size", len(ranks)))
        return ZeroFiles(stage, [], _load_models(source, stage, world_size, tp_rank))

    return _each_tp_rank(source, load_one)


def _each_tp_rank(source: SourceFolder, load_one: Callable[[str], ZeroFiles]) -> list[ZeroFiles]:
    """The first rank's files say how many there are, and whether experts have files too."""
    plain = (_OPTIMIZER, _RANK_MODEL, _ONE_MODEL)
    _check_known(source, "|".join([EXPERT_FILE, *(each.format(r"\d+") for each in plain)]), _STRANGER)
    first = load_one("00")
    file, model = first.models[0].file, first.models[0].saved
    with understanding(file.path, WHAT):
        stated = model.get("checkpoint_parallel_dimensions") or {"tp_degree": model.get("mp_world_size", 1)}
        if stated.get("pp_degree", 1) != 1:
            raise Refusal(f"{file.path}: is of one pipeline stage, and those are not read", "unexpected_file")
        # A count past the files is then refused at the first that is missing.
        tp_ranks = [f"{rank:02}" for rank in range(min(stated["tp_degree"], len(source.names) + 1))]
    known = [each.format(f"({'|'.join(tp_ranks)})") for each in plain]
    _check_known(source, "|".join(known + [EXPERT_FILE] * bool(model.get(LAYERS))), _STRANGER)
    found = [first, *map(load_one, tp_ranks[1:])]
    models = (each.models[0] for each in found)
    rank_files.check_alike([(held.file, {"the step": held.saved.get("global_steps")}) for held in models])
    return found


def follow_pointer(source: SourceFolder, name: str) -> None:
    latest = source.file(name)
    tag = latest.read(0, min(latest.size, _MAX_TAG_BYTES)).decode("utf-8-sig", errors="replace").strip()
    if not tag:
        raise Refusal(f"{latest.path}: is empty; it should name the checkpoint's folder", "corrupt_file")
    source.subfolder(tag)


def _check_known(source: SourceFolder, pattern: str, cause: str) -> None:
    for name in sorted({*source.matching(ANY_FILE)} - {*source.matching(pattern)}):
        raise Refusal(f"{source.root / name}: {cause}", "unexpected_file")


def _load_models(source: SourceFolder, stage: int, world_size: int, tp_rank: str) -> list[RankFile]:
    for name in source.matching((_ONE_MODEL if stage == 3 else _RANK_MODEL).format(tp_rank)):
        cause = f"is from another checkpoint: this one is of stage {stage}"
        raise Refusal(f"{source.root / name}: {cause}", "unexpected_file")
    one = _ONE_MODEL.format(tp_rank)
    if stage == 3:
        models = _load_ranks(source, _RANK_MODEL.format(tp_rank), f"zero_pp_rank_0_{one}")
        rank_files.check_complete({held.rank: held.file for held in models}, world_size)
    else:
        models = [RankFile(0, source.file(one), load_file(source.file(one)))]
    rank_files.check_alike([(held.file, _model_facts(held, world_size)) for held in models])
    return models


def _load_ranks(source: SourceFolder, pattern: str, first: str) -> list[RankFile]:
    """`first` is the name to give if there is no file at all."""
    files = rank_files.by_rank([source.file(name) for name in source.matching(pattern) or [first]])
    ranks = [RankFile(rank, file, load_file(file)) for rank, file in files.items()]
    for held in ranks:
        rank_files.check_saved_name(held.rank, held.file)
    return ranks


def load_file(file: SourceFile) -> Any:
    return Archive(file.whole).load(_SUBSTITUTES)


def _optimizer_facts(held: RankFile) -> dict[str, Any]:
    with understanding(held.file.path, WHAT):
        state = held.saved["optimizer_state_dict"]
        counts = state["partition_count"]
        if state["zero_stage"] not in (1, 2, 3):
            raise ValueError(f"zero_stage is {state['zero_stage']!r}")
        return {
            "the stage": state["zero_stage"],
            "the world size": _dense_count(counts, state),
            "the DeepSpeed version": held.saved.get("ds_version"),
            "the optimizer's step": _step(
                state.get("base_optimizer_state", state.get("optimizer_state_dict"))
            ),
        }


def _dense_count(counts: Any, state: dict[str, Any]) -> int:
    """Experts are shared out among other ranks, which beneath TP may be more."""
    if not isinstance(counts, list):
        return int(counts)
    adam = state.get("base_optimizer_state")
    groups = adam.get("param_groups", ()) if isinstance(adam, dict) else ()
    dense = [count for count, group in zip(counts, groups, strict=False) if not group.get("moe")]
    return int(max(dense or counts))


def _step(optimizer: Any) -> object:
    """Of the wrapped optimizer, if it counts. It gives away a file left from an earlier save."""
    if not isinstance(optimizer, dict):
        return None
    holders = [*optimizer.get("state", {}).values(), *optimizer.get("param_groups", [])]
    step = next((holder["step"] for holder in holders if "step" in holder), None)
    if isinstance(step, Payload):
        return number_in(step)
    return step


def _model_facts(held: RankFile, world_size: int) -> dict[str, object]:
    with understanding(held.file.path, WHAT):
        model = held.saved
        if (stated := model.get("dp_world_size", world_size)) != world_size:
            cause = f"the world size is {stated}, but in the optimizer's files it is {world_size}"
            raise Refusal(f"{held.file.path}: is from another checkpoint: {cause}", "unexpected_file")
        groups = [*model["param_shapes"], model.get("frozen_param_shapes") or {}]
        shapes = {f"the shape of {name!r}": list(shape) for group in groups for name, shape in group.items()}
        return {"the step": model.get("global_steps"), **shapes}
