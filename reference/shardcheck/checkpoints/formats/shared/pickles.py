"""Unpickling against an allow-list. No name in a file is ever imported: each maps to a stand-in of ours."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

from shardcheck.contract.errors import Refusal

# From "module.name" to what the pickle gets instead.
AllowList: TypeAlias = Mapping[str, object]


class Record:
    """Stands for an instance of a class, or for a call. It keeps what it was given and does nothing."""

    kind: ClassVar[str]
    args: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *args: Any, **keywords: Any) -> "Record":
        record = super().__new__(cls)
        record.args = args
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    @property
    def fields(self) -> dict[str, Any]:
        """Its attributes, for a class that pickles the default way, with or without slots."""
        parts = self.state if isinstance(self.state, tuple) else (self.state,)
        return {key: value for part in parts for key, value in (part or {}).items()}


def inert(*names: str) -> dict[str, object]:
    """Allow-list entries that turn these classes or functions into a `Record` whose `kind` is the name."""
    return {name: type(name.rpartition(".")[2], (Record,), {"kind": name}) for name in names}


def is_a(value: object, class_name: str) -> bool:
    """Whether it is a `Record` of a class with this name, in whichever module a version keeps it."""
    return isinstance(value, Record) and type(value).__name__ == class_name


# A dtype becomes its name. Those that we cannot read are refused later, with the tensor's name.
_DTYPES = """
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
    complex32 complex64 complex128 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu
    float4_e2m1fn_x2
"""

PLAIN: AllowList = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": tuple,
    **{f"torch.{name}": name for name in _DTYPES.split()},
    **{
        f"{module}.{kind.__name__}": kind
        for module in ("builtins", "__builtin__")
        for kind in (set, frozenset)
    },
    **inert("torch.serialization._get_layout", "torch.device"),
}


def unpickle(
    data: bytes, origin: object, allowed: AllowList, persistent: Callable[[Any], object] | None = None
) -> Any:
    """Raises a `Refusal` that starts with `origin`, and names anything that is not allowed."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if f"{module}.{name}" not in allowed:
                cause = "which is not on the allow-list; nothing was run"
                raise Refusal(f"{origin}: its pickle asks for {module}.{name}, {cause}", "corrupt_file")
            return allowed[f"{module}.{name}"]

        def persistent_load(self, key: Any) -> object:
            if persistent is None:
                raise pickle.UnpicklingError("it refers to outside data")
            return persistent(key)

    try:
        return Unpickler(io.BytesIO(data)).load()
    except Refusal:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise Refusal(f"{origin}: its pickle is damaged ({cause})", "corrupt_file") from error
