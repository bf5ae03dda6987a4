"""Arithmetic and conditions on a config's keys. Python parses them, and nothing is ever executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import suggestion
from shardcheck.models import settings
from shardcheck.models.configs import Config, meaning

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, among: item in among,
    ast.NotIn: lambda item, among: item not in among,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "round_up": lambda size, step: -(-size // step) * step,
    "sqrt": math.sqrt,
    "min": min,
    "max": max,
}
_CONSTANTS = {"true": True, "false": False, "null": None}
_NODES = (
    *(ast.BinOp, ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.Compare, ast.IfExp),
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.List, ast.Tuple, ast.Call, ast.Load),
    *_ARITHMETIC,
    *_COMPARISONS,
)
# What transformers takes a key to be when neither the config nor its class has a value.
_IMPLIED = {
    "head_dim": "hidden_size // num_attention_heads",
    "num_key_value_heads": "num_attention_heads",
    "rope_type": "'default'",
}
_DOLLAR = re.compile(r"""('[^']*'|"[^"]*")|\$(?=LAYER_ID|EXPERT_ID)""")


def parse(text: str) -> ast.expr:
    """Raises `Refusal`."""
    try:
        tree = ast.parse(_DOLLAR.sub(r"\1", text).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Refusal(f"cannot read {text.strip()!r:.80} as arithmetic or a condition") from error
    for node in ast.walk(tree):
        if not isinstance(node, _NODES):
            raise Refusal(f"{text.strip()!r:.80} has more than arithmetic, comparisons, and, or and not")
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) not in (*_FUNCTIONS, "has"):
            raise Refusal(f"unknown function {name!r}; the functions are {', '.join(_FUNCTIONS)} and has")
    return tree


class Keys:
    """A config's values, under any spelling. Its defaults are looked up only for a key that it leaves out."""

    def __init__(self, config: Config | None) -> None:
        self._config = config
        self._stated = meaning(config or {})
        self._found: dict[str, Any] = {}

    @cached_property
    def _in_effect(self) -> Mapping[str, Any]:
        return settings.in_effect(self._config or {})

    def __getitem__(self, key: str) -> Any:
        """Raises `Refusal`."""
        if key not in self._found:
            self._found[key] = self._look_up(key)
        return self._found[key]

    def _look_up(self, key: str) -> Any:
        if self._config is None:
            raise Refusal(f"{key} is a key of a config, and there is none; give one with --config")
        spellings = [prefix + each for each in meaning({key: 0}) or [key] for prefix in ("", "text_config.")]
        for with_defaults in (False, True):
            table = self._in_effect if with_defaults else self._stated
            if found := [table[each] for each in spellings if table.get(each) is not None]:
                return found[0]
        if key in _IMPLIED:
            return Scope(self).value(parse(_IMPLIED[key]))
        if any(each in self._stated or each in self._in_effect for each in spellings):
            return None
        known = [each.removeprefix("text_config.") for each in (*self._in_effect, *self._config, *_IMPLIED)]
        raise Refusal(f"the config has no key {key!r}{suggestion(key, known)}")


class Scope:
    """`own` are the names that a line adds, such as LAYER_ID and `has`."""

    def __init__(self, keys: Keys, own: Mapping[str, Any] | None = None) -> None:
        self._keys, self._own = keys, {**_CONSTANTS, **_FUNCTIONS, **(own or {})}

    def value(self, tree: ast.expr) -> Any:
        """Raises `Refusal`."""
        try:
            return self._value(tree)
        except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise Refusal(f"cannot work out {ast.unparse(tree):.80}: {error}") from error

    def size(self, tree: ast.expr) -> int:
        value = self.value(tree)
        if type(value) not in (int, float) or not abs(value) < 2**63 or value % 1:
            raise Refusal(f"{ast.unparse(tree):.80} is {value!r:.40}, which is not a whole number")
        return int(value)

    def stated(self, *trees: ast.expr) -> str:
        """The keys in them with their values, as in `a is 2 and b is 3`."""
        values = {}
        for node in (node for tree in trees for node in ast.walk(tree)):
            if isinstance(node, ast.Name | ast.Attribute) and (key := ast.unparse(node)) not in self._own:
                with suppress(Refusal):
                    values[key] = self._keys[key]
        return " and ".join(f"{key} is {value!r:.40}" for key, value in values.items())

    def _value(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant():
                return tree.value
            case ast.Name() | ast.Attribute():
                key = tree.id if isinstance(tree, ast.Name) else ast.unparse(tree)
                return self._own[key] if key in self._own else self._keys[key]
            case ast.List() | ast.Tuple():
                return [*map(self._value, tree.elts)]
            case ast.Subscript():
                return self._value(tree.value)[self._value(tree.slice)]
            case ast.Call():
                return self._value(tree.func)(*map(self._value, tree.args))
            case ast.IfExp():
                return self._value(tree.body if self._value(tree.test) else tree.orelse)
            case ast.UnaryOp(op=ast.Not()):
                return not self._value(tree.operand)
            case ast.UnaryOp():
                return -self._number(tree.operand)
            case ast.BinOp():
                return _ARITHMETIC[type(tree.op)](self._number(tree.left), self._number(tree.right))
            case ast.BoolOp():
                for each in tree.values:
                    if bool(value := self._value(each)) == isinstance(tree.op, ast.Or):
                        break
                return value
        assert isinstance(tree, ast.Compare)
        sides = [*map(self._value, (tree.left, *tree.comparators))]
        return all(_COMPARISONS[type(op)](*sides[at : at + 2]) for at, op in enumerate(tree.ops))

    def _number(self, tree: ast.expr) -> Any:
        if not isinstance(value := self._value(tree), int | float):
            raise TypeError(f"{ast.unparse(tree):.40} is {value!r:.40}")
        return value
