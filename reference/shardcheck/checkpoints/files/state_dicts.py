"""A nested state dict as flat names: its tensors, and its other values as entries."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shardcheck.checkpoints.files.archives import Storage, archive_of
from shardcheck.checkpoints.files.pickles import Record, StandIn, is_a, reachable
from shardcheck.checkpoints.files.value_text import text_of
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.memory import HeldFile
from shardcheck.checkpoints.tensors.inventory import Builder, Extras, Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import understanding
from shardcheck.tensors.dtypes import NUMPY

KeyPath: TypeAlias = tuple[str | int, ...]
# The name of what a file holds, if that is no dict or list.
SOLE = "value"


class ShardOfTensor:
    """A format's own reading of a tensor subclass."""


class Leaf(NamedTuple):
    path: KeyPath
    value: Any

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.value, Payload | ShardOfTensor)


def leaves(value: object, path: KeyPath = ()) -> Iterator[Leaf]:
    """Cut where DCP cuts, so that a state dict has the same names in both. Only tuples of tensors differ."""
    if (pairs := pairs_of(value)) is not None and (pairs or not path):
        for key, item in pairs:
            yield from leaves(item, (*path, key if isinstance(key, str) else text_of(key)))
    elif isinstance(value, list | tuple) and (_lists_a_dict(value) or any(map(_is_tensor, reachable(value)))):
        for number, item in enumerate(value):
            yield from leaves(item, (*path, number if path else str(number)))
    else:
        yield Leaf(path or (SOLE,), value)


def split(file: SourceFile, state: object, path: KeyPath = ()) -> tuple[dict[str, Leaf], list[Leaf]]:
    """The tensors by name, and the other values. Refuses a value that has a tensor inside."""
    tensors, values = {}, []
    with understanding(file.path, "a state dict"):
        for leaf in leaves(state, path):
            if not leaf.is_tensor:
                _check_hides_nothing(file, leaf)
                values.append(leaf)
            elif leaf.name in tensors:
                raise ValueError(f"two tensors are named {leaf.name!r} once nested keys are joined with dots")
            else:
                tensors[leaf.name] = leaf
    return tensors, values


def add_state(
    builder: Builder, file: SourceFile, state: object, prefix: str = "", rank: int = 0, **labels: Any
) -> set[str]:
    """Everything in it, with each tensor whole. Returns the tensors' names."""
    tensors, values = split(file, state)
    for leaf in tensors.values():
        leaf = _under(prefix, leaf)
        builder.add(leaf.name, leaf.value, rank=rank, **labels)
        builder.extras.key_paths[leaf.name] = leaf.path
    for leaf in values:
        _keep(builder.extras, file, _under(prefix, leaf))
    return {prefix + name for name in tensors}


def add_rank_states(builder: Builder, ranks: Iterable[tuple[int, SourceFile, object]]) -> None:
    """State that nothing joins. A tensor is named under `rankR/`, but a single number counts as a value."""
    kept = []
    for rank, file, state in ranks:
        tensors, values = split(file, state)
        for name, (path, tensor) in tensors.items():
            if tensor.shape:
                builder.add(f"rank{rank}/{name}", tensor, rank=rank)
            else:
                values.append(Leaf(path, number_in(tensor)))
        kept.append((rank, file, values))
    add_rank_values(builder.extras, kept)


def number_in(tensor: Payload) -> object:
    return np.frombuffer(tensor.file.read(tensor.start, tensor.nbytes), NUMPY[tensor.dtype]).item()


def add_rank_values(extras: Extras, ranks: Iterable[tuple[int, SourceFile, list[Leaf]]]) -> None:
    """The first rank's under their own names, and another's under `rankR/` where they are not the same."""
    first: dict[KeyPath, str] | None = None
    for rank, file, values in ranks:
        texts = {leaf.path: text_of(leaf.value) for leaf in values}
        for leaf in values:
            if first is None:
                _keep(extras, file, leaf)
            elif first.get(leaf.path) != texts[leaf.path]:
                _keep(extras, file, _under(f"rank{rank}/", leaf))
        first = texts if first is None else first


def _under(prefix: str, leaf: Leaf) -> Leaf:
    return leaf._replace(path=(f"{prefix}{leaf.path[0]}", *leaf.path[1:]))


def _keep(extras: Extras, file: SourceFile, leaf: Leaf) -> None:
    path = tuple(
        key.encode(errors="backslashreplace").decode() if isinstance(key, str) else key for key in leaf.path
    )
    name = Leaf(path, None).name
    # Keys that hold dots can give two values one name.
    while not name or name in extras.entries or name in extras.key_paths:
        name += "'"
    with understanding(file.path, "a state dict"):
        extras.entries[name] = HeldFile(file.path, archive_of(leaf.value)).whole
    extras.key_paths[name] = path


def pairs_of(value: object) -> list[tuple[Any, Any]] | None:
    """The items of a dict, or of a kind of dict that has nothing but items."""
    if isinstance(value, dict):
        return list(dict.items(value))
    if not isinstance(value, Record) or value.state or value.elements or value.keywords:
        return None
    if is_a(value, "Counter") and len(value.args) == 1 and not value.pairs:
        return pairs_of(value.args[0])
    if is_a(value, "defaultdict"):
        return value.pairs or []
    return None if value.args else value.pairs


def _lists_a_dict(value: object) -> bool:
    return isinstance(value, list) and any(
        pairs_of(each) is not None or _lists_a_dict(each) for each in value
    )


def _is_tensor(value: object) -> bool:
    if isinstance(value, StandIn):
        return value.module == "torch._utils" and value.name.startswith("_rebuild")
    # A function of ours that is left uncalled was meant to make one.
    is_function = callable(value) and not isinstance(value, type | Record)
    return is_function or isinstance(value, Payload | ShardOfTensor | Storage)


def _check_hides_nothing(file: SourceFile, leaf: Leaf) -> None:
    if any(map(_is_tensor, reachable(leaf.value))):
        value = leaf.value
        kind = value.args[1] if is_a(value, "_rebuild_from_type_v2") else type(value)
        what = kind.kind if isinstance(kind, StandIn) else type(value).__name__.lower()
        cause = f"is a {what} with a tensor inside, which cannot be read without running its code"
        advice = "save plain, dense tensors, such as a module's state_dict()"
        raise Refusal(f"{file.path}: {leaf.name!r} {cause}; {advice}", "corrupt_file")
