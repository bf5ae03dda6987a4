"""The rows of an architecture's table, which says what each tensor is called and which role it plays."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from shardcheck.contract.errors import InputError
from shardcheck.contract.text import suggestion
from shardcheck.models.roles import ROLES
from shardcheck.models.sizes import Sizes

# A key of the config that must be set, or a function of the sizes and the layer's number.
Condition: TypeAlias = bool | str | Callable[[Sizes, int], object]
Table: TypeAlias = tuple["Row | Group", ...]


@dataclass(frozen=True)
class Row:
    name: str
    role: str | None
    shape: str
    # It is a module, with a `weight` and perhaps a `bias`, and not a tensor.
    is_module: bool
    bias: Condition = False
    # Fields of `model.Tensor`.
    traits: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Group:
    """Rows beneath one name, which may be there once, not at all, or under each of some numbers."""

    name: str
    rows: Table
    when: Condition = True
    numbers: Callable[[Sizes], range] | None = None
    counts: Literal["layers", "mtp", "experts", ""] = ""


class Place(NamedTuple):
    layer: int | None = None
    expert: int | None = None
    is_mtp: bool = False


def module(
    name: str, role: str | None = None, shape: str = "", bias: Condition = False, **traits: Any
) -> Row:
    """`NAME.weight`, and `NAME.bias` if `bias` holds. One with no role needs its shape."""
    return Row(name, role, _shape(name, role, shape), True, bias, _traits(role, traits))


def tensor(name: str, role: str | None = None, shape: str = "", **traits: Any) -> Row:
    return Row(name, role, _shape(name, role, shape), False, traits=_traits(role, traits))


def under(name: str, *rows: Row | Group, when: Condition = True) -> Group:
    return Group(name, rows, when)


def only_if(when: Condition, *rows: Row | Group) -> Group:
    return Group("", rows, when)


def repeated(name: str, count: Callable[[Sizes], int], *rows: Row | Group) -> Group:
    return Group(name, rows, numbers=lambda size: range(count(size)))


def layers(name: str, *rows: Row | Group) -> Group:
    return Group(name, rows, numbers=lambda size: range(size("num_hidden_layers")), counts="layers")


def mtp_layers(name: str, *rows: Row | Group) -> Group:
    """They are numbered after the others. transformers does not load them."""

    def numbers(size: Sizes) -> range:
        first = size("num_hidden_layers")
        return range(first, first + size("num_nextn_predict_layers", 0, least=0))

    return Group(name, rows, numbers=numbers, counts="mtp")


def experts(name: str, *rows: Row) -> Group:
    """One by one on disk. transformers stacks them in memory."""
    return Group(name, rows, numbers=lambda size: range(size("num_experts")), counts="experts")


def holds(condition: Condition, size: Sizes, place: Place) -> bool:
    if isinstance(condition, bool):
        return condition
    return bool(size.get(condition) if isinstance(condition, str) else condition(size, place.layer or 0))


def walk(
    table: Table,
    size: Sizes,
    enters: Callable[[Group, str, Place], bool],
    prefix: str = "",
    place: Place = Place(),  # noqa: B008
) -> Iterator[tuple[str, Row, Place]]:
    """Each row with its whole name, in the groups for which `enters(group, prefix, place)` holds."""
    for row in table:
        name = prefix + row.name
        if isinstance(row, Row):
            yield name, row, place
        elif not enters(row, inner := f"{name}." if row.name else name, place):
            continue
        elif row.numbers is None:
            yield from walk(row.rows, size, enters, inner, place)
        else:
            for number in row.numbers(size):
                yield from walk(row.rows, size, enters, f"{inner}{number}.", _within(row, number, place))


def _within(group: Group, number: int, place: Place) -> Place:
    if group.counts == "experts":
        return Place(place.layer, number, place.is_mtp)
    return Place(number, None, group.counts == "mtp") if group.counts else place


def _shape(name: str, role: str | None, shape: str) -> str:
    if role is not None and role not in ROLES:
        raise InputError(f"{name}: there is no role {role!r}{suggestion(role, ROLES)}")
    if not (role or shape):
        raise InputError(f"{name}: give it a role, or else its shape")
    return ROLES[role].shape if role else shape


def _traits(role: str | None, traits: Mapping[str, Any]) -> Mapping[str, Any]:
    return {"norm": bool(role and ROLES[role].is_norm), **traits}
