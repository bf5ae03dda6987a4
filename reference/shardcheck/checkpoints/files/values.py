"""The entries of a checkpoint that are not tensors, as data that can be compared. Nothing is run."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

from shardcheck.checkpoints.files.archives import Archive
from shardcheck.checkpoints.files.pickles import Record
from shardcheck.checkpoints.files.state_dicts import SOLE, leaves, pairs_of
from shardcheck.checkpoints.files.value_text import blob_text, text_of
from shardcheck.checkpoints.storage.files import Blob
from shardcheck.checkpoints.storage.memory import HeldFile
from shardcheck.checkpoints.tensors.inventory import Extras
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import understanding

# A larger entry is compared by its bytes.
_MOST_BYTES = 64 * 2**20


def value_texts(extras: Extras) -> dict[str, str]:
    """From dotted name to a short text. An object's attributes have names of their own, as `args.lr`."""
    texts: dict[str, str] = {}
    for entry, blob in sorted(extras.entries.items()):
        for name, text in _texts(entry, blob):
            if len(extras.entries) == 1:
                name = name.removeprefix(f"{SOLE}.")
            while name in texts:
                name += "'"
            texts[name] = text
    return texts


def load_entry(blob: Blob) -> Any:
    """With stand-ins for its classes. Raises `Refusal`."""
    held = HeldFile(blob.file.path, blob.file.read(blob.start, blob.length))
    with warnings.catch_warnings():
        # The format's reader has given them.
        warnings.simplefilter("ignore")
        return Archive(held.whole).load()


def plain(value: object, inside: tuple[int, ...] = ()) -> Any:
    """As JSON's kinds of data. An object is a dict of its attributes, or else its text."""
    if (attributes := _attributes(value, inside)) is not None:
        return plain(attributes, (*inside, id(value)))
    if isinstance(value, dict):
        return {k if isinstance(k, str) else text_of(k): plain(v, inside) for k, v in dict.items(value)}
    if isinstance(value, list | tuple):
        return [plain(each, inside) for each in value]
    return value if value is None or isinstance(value, int | float | str) else text_of(value, inside)


def _texts(entry: str, blob: Blob) -> list[tuple[str, str]]:
    if blob.length <= _MOST_BYTES:
        with contextlib.suppress(Refusal), understanding(entry, "a value"):
            return [
                named
                for leaf in leaves(load_entry(blob), (entry,))
                # DCP does not store an empty dict.
                if pairs_of(leaf.value) != []
                for named in _by_attribute(leaf.name, leaf.value, ())
            ]
    return [(entry, blob_text(blob))]


def _by_attribute(name: str, value: object, inside: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    if (attributes := _attributes(value, inside)) is None:
        yield name, text_of(value, inside)
        return
    yield f"{name}.__class__", text_of(type(value))
    for key, item in sorted(attributes.items()):
        yield from _by_attribute(f"{name}.{key}", item, (*inside, id(value)))


def _attributes(value: object, inside: tuple[int, ...]) -> dict[str, Any] | None:
    """Of an object that has nothing else."""
    if not isinstance(value, Record) or id(value) in inside or isinstance(value.called, Record):
        return None
    if value.args or value.keywords or value.pairs or value.elements or type(value.state) is not dict:
        return None
    return value.state if all(isinstance(key, str) for key in value.state) else None
