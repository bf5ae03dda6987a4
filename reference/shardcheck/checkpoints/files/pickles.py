"""Unpickling that runs nothing. No name in a file is ever imported: each maps to a stand-in of ours."""

import copyreg
import io
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any, TypeAlias

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal

# From "module.name" to a function of ours that the pickle gets in place of a stand-in.
Substitutes: TypeAlias = Mapping[str, object]


class StandIn(type):
    """Stands for a class, function or constant that a pickle names. Calling it gives a `Record`."""

    module: str
    name: str

    @property
    def kind(cls) -> str:
        return f"{cls.module}.{cls.name}"

    def __call__(cls, *args: Any) -> Any:
        record = super().__call__(*args)
        record.called = cls
        return record

    def __repr__(cls) -> str:
        return cls.kind


class Record(metaclass=StandIn):
    """Stands for an instance of a class, or for a call. It keeps what it was given and does nothing."""

    module, name = "", "call"
    args: tuple[Any, ...]
    keywords: Mapping[str, Any] = {}
    # What was called to make it. None if it was made by its class's `__new__`.
    called: "StandIn | Record | None" = None
    state: Any = None
    # What was put into it, as into a dict and as into a list.
    pairs: list[tuple[Any, Any]] | None = None
    elements: list[Any] | None = None

    def __new__(cls, /, *args: Any, **keywords: Any) -> "Record":
        record = super().__new__(cls)
        record.args = args
        if keywords:
            record.keywords = keywords
        return record

    def __call__(self, *args: Any) -> "Record":
        record = Record(*args)
        record.called = self
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs = self.pairs or []
        self.pairs.append((key, value))

    def extend(self, values: Iterable[Any]) -> None:
        self.elements = self.elements or []
        self.elements.extend(values)

    def __reduce__(self) -> tuple[Any, ...]:
        making: tuple[Any, ...]
        if self.called is not None:
            making = self.called, self.args
        elif self.keywords:
            making = vars(copyreg)["__newobj_ex__"], (type(self), self.args, self.keywords)
        else:
            making = vars(copyreg)["__newobj__"], (type(self), *self.args)
        return (*making, self.state, iter(self.elements or ()), iter(self.pairs or ()))

    @property
    def fields(self) -> dict[str, Any]:
        """Its attributes, for a class that pickles the default way, with or without slots."""
        if type(self.state) is dict:
            return self.state
        parts = self.state if isinstance(self.state, tuple) else (self.state,)
        return {key: value for part in parts for key, value in (part or {}).items()}


class Size(tuple[int, ...]):
    """A `torch.Size`, which is one again when it is pickled."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return stand_in("torch", "Size"), (tuple(self),)


@lru_cache(maxsize=4096)
def stand_in(module: str, name: str) -> StandIn:
    return StandIn("Record", (Record,), {"module": module, "name": name})


def is_a(value: object, class_name: str) -> bool:
    """Whether it is a `Record` of a class with this name, in whichever module a version keeps it."""
    return isinstance(value, Record) and type(value).name == class_name


def dtype_name(dtype: StandIn) -> str:
    return dtype.kind.removeprefix("torch.")


def _attribute(owner: object, *names: object) -> object:
    """Before protocol 4, this is how a pickle names a class inside a class."""
    if isinstance(owner, StandIn) and len(names) == 1 and isinstance(names[0], str):
        return stand_in(owner.module, f"{owner.name}.{names[0]}")
    return stand_in("builtins", "getattr")(owner, *names)


_PLAIN: Substitutes = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": Size,
    **{
        f"{module}.{name}": substitute
        for module in ("builtins", "__builtin__")
        for name, substitute in (("set", set), ("frozenset", frozenset), ("getattr", _attribute))
    },
}


def unpickle(
    data: bytes,
    origin: object,
    substitutes: Substitutes | None = None,
    persistent: Callable[[Any], object] | None = None,
) -> Any:
    """Raises a `Refusal` that starts with `origin`."""
    known = {**_PLAIN, **(substitutes or {})}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return known.get(f"{module}.{name}") or stand_in(module, name)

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


class _Pickler(pickle._Pickler):
    """Python's own, since the one in C imports every name that it writes."""

    def save_global(self, obj: Any, name: str | None = None) -> None:
        this: Any = self
        if not isinstance(obj, StandIn):
            super().save_global(obj, name)  # type: ignore[misc]
        elif "." in obj.name:
            owner, _, inner = obj.name.rpartition(".")
            this.save_reduce(getattr, (stand_in(obj.module, owner), inner))
        elif "\n" in obj.kind:
            raise ValueError(f"{obj.kind!r} is not a name")
        else:
            this.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())


def repickle(value: object) -> bytes:
    """A pickle that names what the stand-ins stand for. It must hold no tensor."""
    # torch.save's protocol, unless it has no way to say the value.
    has_keywords = any(isinstance(each, Record) and each.keywords for each in reachable(value))
    data = io.BytesIO()
    _Pickler(data, protocol=4 if has_keywords else 2).dump(value)
    return data.getvalue()


def parts_of(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return chain.from_iterable(dict.items(value))
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, Record):
        return value.called, value.args, value.keywords, value.state, value.pairs, value.elements
    return ()


def reachable(value: object) -> Iterator[object]:
    """It and everything in it, once each."""
    waiting, seen = [value], set()
    while waiting:
        if id(each := waiting.pop()) not in seen:
            seen.add(id(each))
            yield each
            waiting += parts_of(each)


def check_unfolded(value: object, pickle_bytes: int, origin: object) -> None:
    """A pickle stores a shared value once, so a short one can unfold into more than anyone can walk."""
    left = most = limits.PICKLED_VALUES + limits.PICKLED_VALUES_PER_BYTE * pickle_bytes
    inside: set[int] = set()

    def walk(each: object, depth: int) -> None:
        nonlocal left
        left -= 1 + (len(each) // 16 if isinstance(each, str | bytes | bytearray) else 0)
        if left < 0:
            cause = f"unfolds into more than {most} values, the limit for one of {pickle_bytes} bytes"
            raise Refusal(f"{origin}: its pickle {cause}", "limit_exceeded")
        if depth > limits.MAX_PICKLE_NESTING:
            cause = f"is nested more than {limits.MAX_PICKLE_NESTING} deep, which is the limit"
            raise Refusal(f"{origin}: its pickle {cause}", "limit_exceeded")
        # Objects often point back to their owners.
        if id(each) in inside:
            return
        if isinstance(each, Record):
            inside.add(id(each))
        for part in parts_of(each):
            walk(part, depth + 1)
        inside.discard(id(each))

    walk(value, 0)
