"""`torch.save` files that hold instances of a library's classes, with that library not installed."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from shardcheck.contract.errors import BadOutput


class StandIn:
    """Has the attributes of an instance. A subclass takes the name of the real class."""

    def __init__(self, *arguments: Any, **attributes: Any) -> None:
        self.__dict__.update(attributes)

    def __setstate__(self, state: object) -> None:
        # A NumPy array, as in a saved random state, has a tuple.
        self.__dict__.update(state if isinstance(state, dict) else {})


def saved_as(value: object, classes: dict[type[StandIn], str]) -> bytes:
    """`classes` has, for each stand-in in `value`, the module of the class that it stands for."""
    import torch

    def renaming(file: io.BytesIO, data: bytes) -> None:
        # torch's protocol names a class in two lines of text, and has no lengths or offsets to keep right.
        for kind, module in classes.items():
            ours, theirs = (f"c{name}\n{kind.__name__}\n".encode() for name in (kind.__module__, module))
            data = data.replace(ours, theirs)
        file.write(data)

    class Pickler(pickle.Pickler):
        def __init__(self, file: io.BytesIO, protocol: int) -> None:
            super().__init__(SimpleNamespace(write=lambda data: renaming(file, data)), protocol)

    buffer = io.BytesIO()
    torch.save(value, buffer, pickle_module=SimpleNamespace(Pickler=Pickler, __name__="pickle"))
    return buffer.getvalue()


def load(path: Path) -> Any:
    """Imports and runs nothing that the file names: each class that torch does not know gets a stand-in."""
    import torch

    if not path.is_file():
        raise BadOutput(f"{path}: is missing")
    try:
        unknown = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(type("Unknown", (StandIn,), {}), name) for name in unknown]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise anything.
        raise BadOutput(f"{path}: cannot be read: {error}") from error


@contextmanager
def expecting(path: Path, what: str) -> Iterator[None]:
    """Around code that looks into loaded files as their library would."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise BadOutput(f"{path}: is not laid out as {what}: {type(error).__name__}: {error}") from error
