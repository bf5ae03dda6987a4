"""Finding the files of a DeepSpeed ZeRO folder, and checking that they are all of one save."""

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

WHAT = "a file of a ZeRO checkpoint"
ANY_FILE = r".*_(optim|model)_states\.pt"
_OPTIMIZER = r"(bf16_)?zero_pp_rank_\d+_mp_rank_00_optim_states\.pt"
_RANK_MODEL = r"zero_pp_rank_\d+_mp_rank_00_model_states\.pt"
_ONE_MODEL = "mp_rank_00_model_states.pt"
_MAX_TAG_BYTES = 255
_STRANGER = (
    "is not a file of a plain ZeRO checkpoint; copies, and tensor, pipeline or expert ranks, are not read"
)

_SUBSTITUTES: Substitutes = {"deepspeed.runtime.zero.config.ZeroStageEnum": int}


class ZeroFiles(NamedTuple):
    stage: int
    # In the order of their ranks. The `saved` of each is its `optimizer_state_dict`.
    optimizers: list[RankFile]
    # One for each rank under stage 3, and otherwise one in all.
    models: list[RankFile]


def load(source: SourceFolder) -> ZeroFiles:
    if not source.is_folder:
        raise Refusal(f"{source.path}: is one file of a ZeRO checkpoint; give its folder", "missing_file")
    if not source.matching(ANY_FILE):
        follow_pointer(source, "latest")
    _check_known(source, f"{_OPTIMIZER}|{_RANK_MODEL}|{_ONE_MODEL}", _STRANGER)
    optimizers = _load_ranks(source, _OPTIMIZER, "zero_pp_rank_0_mp_rank_00_optim_states.pt")
    facts = [_optimizer_facts(held) for held in optimizers]
    rank_files.check_alike([(held.file, stated) for held, stated in zip(optimizers, facts, strict=True)])
    stage, world_size = facts[0]["the stage"], facts[0]["the world size"]
    rank_files.check_complete({held.rank: held.file for held in optimizers}, world_size)
    models = _load_models(source, stage, world_size)
    states = [held._replace(saved=held.saved["optimizer_state_dict"]) for held in optimizers]
    return ZeroFiles(stage, states, models)


def load_models_alone(source: SourceFolder) -> tuple[int, list[RankFile]]:
    """The stage, 2 or 3, and the model files, where there are no optimizer's files to say more."""
    _check_known(source, f"{_RANK_MODEL}|{_ONE_MODEL}", _STRANGER)
    ranks = source.matching(_RANK_MODEL)
    first = source.file(ranks[0] if ranks else _ONE_MODEL)
    with understanding(first.path, WHAT):
        world_size = int(load_file(first).get("dp_world_size", len(ranks)))
    stage = 3 if ranks else 2
    return stage, _load_models(source, stage, world_size)


def follow_pointer(source: SourceFolder, name: str) -> None:
    latest = source.file(name)
    tag = latest.read(0, min(latest.size, _MAX_TAG_BYTES)).decode("utf-8-sig", errors="replace").strip()
    if not tag:
        raise Refusal(f"{latest.path}: is empty; it should name the checkpoint's folder", "corrupt_file")
    source.subfolder(tag)


def _check_known(source: SourceFolder, pattern: str, cause: str) -> None:
    for name in sorted({*source.matching(ANY_FILE)} - {*source.matching(pattern)}):
        raise Refusal(f"{source.root / name}: {cause}", "unexpected_file")


def _load_models(source: SourceFolder, stage: int, world_size: int) -> list[RankFile]:
    pattern = _RANK_MODEL if stage == 3 else _ONE_MODEL
    _check_known(
        source, f"{_OPTIMIZER}|{pattern}", f"is from another checkpoint: this one is of stage {stage}"
    )
    if stage == 3:
        models = _load_ranks(source, _RANK_MODEL, "zero_pp_rank_0_mp_rank_00_model_states.pt")
        rank_files.check_complete({held.rank: held.file for held in models}, world_size)
    else:
        models = [RankFile(0, source.file(_ONE_MODEL), load_file(source.file(_ONE_MODEL)))]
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
            "the world size": int(max(counts) if isinstance(counts, list) else counts),
            "the DeepSpeed version": held.saved.get("ds_version"),
            "the optimizer's step": _step(
                state.get("base_optimizer_state", state.get("optimizer_state_dict"))
            ),
        }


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
