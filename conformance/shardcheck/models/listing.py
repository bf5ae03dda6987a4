"""Listing a model's tensors from its architecture's table and its config, with no transformers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.models.architecture import Architecture
from shardcheck.models.configs import Config
from shardcheck.models.model import Model, Tensor
from shardcheck.models.sizes import Sizes
from shardcheck.models.tables import holds, walk
from shardcheck.tensors import views
from shardcheck.tensors.dtypes import FLOATS
from shardcheck.tensors.views import View, Whole

# Thousands of experts share one.
_tensor = lru_cache(maxsize=256)(Tensor)


def listed(architecture: Architecture, config: Config) -> Model:
    """Raises `Refusal`, which names the key, if the config makes no sense."""
    size = Sizes(config, architecture.section)
    if (dtype := size.get("dtype", "float32")) not in FLOATS:
        raise Refusal(f"dtype: {dtype!r} is not one of {', '.join(FLOATS)}", "invalid_document")
    tensors: dict[str, Tensor] = {}
    ties: dict[str, str] = {}
    # A module of experts has the views of each of their roles, and any other tensor has its own.
    held: dict[str, View | dict[str | None, list[View]]] = {}
    embedding = ""
    for name, row, place in walk(
        architecture.tensors, size, lambda group, _, at: holds(group.when, size, at)
    ):
        if len(tensors) >= limits.MAX_MODEL_TENSORS:
            raise Refusal(f"the config calls for over {limits.MAX_MODEL_TENSORS} tensors", "limit_exceeded")
        shape, weight = size.shape(row.shape), f"{name}.weight" if row.is_module else name
        embedding = weight if row.role == "embedding" else embedding
        if row.role == "head" and size.get("tie_word_embeddings"):
            ties[weight], held[weight] = embedding, held[embedding]
            continue
        traits = {"dtype": dtype, "optional": "mtp" if place.is_mtp else None, **row.traits}
        own = {weight: _tensor(shape, **traits)}
        if holds(row.bias, size, place):
            own[f"{name}.bias"] = _tensor(shape[:1], **traits | {"norm": False})
        tensors |= own
        if place.expert is None:
            held |= {key: Whole(each.shape, each.dtype, key) for key, each in own.items()}
        elif isinstance(roles := held.setdefault(name.rsplit(".", 2)[0], defaultdict(list)), dict):
            roles[row.role].append(Whole(shape, own[weight].dtype, weight))
    in_memory: dict[str, View] = {}
    for name, views_held in held.items():
        for on_disk, renamed in architecture.in_memory.items():
            name = name.replace(on_disk, renamed)
        in_memory |= {name: views_held} if isinstance(views_held, View) else _stacked(name, views_held)
    return Model(config, tensors, in_memory, ties)


def _stacked(module: str, roles: Mapping[str | None, Sequence[View]]) -> dict[str, View]:
    fused = [views.concat(pair) for pair in zip(roles["expert_gate"], roles["expert_up"], strict=True)]
    return {
        f"{module}.gate_up_proj": views.stack(fused),
        f"{module}.down_proj": views.stack(roles["expert_down"]),
    }
