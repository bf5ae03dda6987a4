"""DeepSpeed's universal checkpoint, with the same names and values as the ZeRO folder that it was made of."""

import math
from collections.abc import Iterator
from typing import Any

from shardcheck.checkpoints.files.state_dicts import add_rank_states
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory, Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import sizes, understanding
from shardcheck.systems.zero import reader, training_state, zero_files
from shardcheck.systems.zero.slices import Holding, Slices
from shardcheck.tensors.boxes import Shape

_POINTER = "latest_universal"
# It has a folder for each parameter.
_PARAMETERS = "zero"
_MASTER = "fp32.pt"
_SHARED_STATE = "optimizer_state.pt"
_WHAT = "a file of a universal checkpoint"


def detect(source: SourceFolder) -> bool:
    """Beside `latest`, or whole weights, it is only a second copy."""
    points_to_one = source.is_folder and _POINTER in source.names and "latest" not in source.names
    return _is_here(source) or (points_to_one and not source.matching(reader.WHOLE_WEIGHTS))


def _is_here(source: SourceFolder) -> bool:
    has_models = source.is_folder and _PARAMETERS in source.names and source.matching(r".*_model_states\.pt")
    return bool(has_models) and not source.matching(r".*_optim_states\.pt")


def read(source: SourceFolder) -> Inventory:
    saves, builder = _models(source), Builder()
    first = saves[0].models[0]
    with understanding(first.file.path, _WHAT):
        model, slices = first.saved, Slices(first, len(saves))
        shapes = _trained_shapes(model, slices)
        pieces = [*reader.buffers(model), *reader.frozen(saves, slices)]
        # No load reads the files of buffers and tied names, which may be rounded.
        elsewhere = {*model["buffer_names"], *(model.get("shared_params") or ())}
        # Beneath TP, a frozen parameter's file has only the first rank's slice.
        elsewhere |= {piece.name for piece in pieces if piece.extent}
        elsewhere |= {*filter(slices.is_router_alias, model["module"])}
        for name in dict.fromkeys([*shapes, *_folders(source)]):
            if name in shapes or name not in elsewhere:
                file = source.file_below(_PARAMETERS, name, _MASTER)
                pieces.append(_holding(name, file, _tensor_in(file), shapes.get(name)))
        for piece in [*pieces, *reader.aliases(model, pieces)]:
            reader.add(builder, piece)
    return builder.finish()


def read_state(source: SourceFolder) -> Inventory:
    """Every file that `read` left. A moment is `exp_avg.NAME`, as in a ZeRO folder."""
    saves = _models(source)
    builder, shared = Builder(), source.file_below(_PARAMETERS, _SHARED_STATE)
    ranks = [(0, shared, zero_files.load_file(shared))]
    first = saves[0].models[0]
    with understanding(first.file.path, _WHAT):
        slices = Slices(first, len(saves))
        shapes, trainers = _trained_shapes(first.saved, slices), training_state.trainer_states(saves, slices)
    for name in _folders(source):
        for leaf in (source.root / _PARAMETERS / name).names():
            if leaf.startswith(".") or f"{_PARAMETERS}/{name}/{leaf}" in source.files:
                continue
            file, key = source.file_below(_PARAMETERS, name, leaf), f"{leaf.removesuffix('.pt')}.{name}"
            if isinstance(saved := _tensor_in(file), Payload) and leaf != "step.pt":
                reader.add(
                    builder, _holding(key, file, saved, shapes.get(name))._replace(role="optimizer_state")
                )
            else:
                add_rank_states(builder, [(0, file, {key: saved})])
    add_rank_states(builder, ranks)
    add_rank_states(builder, trainers)
    return builder.finish()


def _models(source: SourceFolder) -> list[zero_files.ZeroFiles]:
    """The model files of the save that it was made of."""
    if not source.matching(zero_files.ANY_FILE):
        zero_files.follow_pointer(source, _POINTER)
    return zero_files.load_models_alone(source)


def _trained_shapes(model: dict[str, Any], slices: Slices) -> dict[str, Shape]:
    own = (entry for group in model["param_shapes"] for entry in group.items())
    return {name: slices.whole_shape(name, sizes(shape)) for name, shape in own}


def _folders(source: SourceFolder) -> Iterator[str]:
    names = SourceFolder(source.root / _PARAMETERS).names
    return (name for name in names if name != _SHARED_STATE and not name.startswith("."))


def _tensor_in(file: SourceFile) -> object:
    """Stage 2 puts it in a dict, with notes on how it was cut."""
    saved = zero_files.load_file(file)
    return saved.get("param", saved) if isinstance(saved, dict) else saved


def _holding(name: str, file: SourceFile, tensor: object, shape: Shape | None) -> Holding:
    """Stage 3 leaves it flat."""
    if not isinstance(tensor, Payload):
        raise Refusal(f"{file.path}: holds no plain tensor", "corrupt_file")
    if shape is None or tensor.shape == shape:
        return Holding(name, tensor.shape, tensor, 0)
    if tensor.shape != (math.prod(shape),):
        cause = f"is {list(tensor.shape)}, where the model's shapes call for {list(shape)}"
        raise Refusal(f"{file.path}: is from another checkpoint: it {cause}", "shape_mismatch")
    return Holding(name, shape, tensor, 0, (0, tensor.shape[0]))
