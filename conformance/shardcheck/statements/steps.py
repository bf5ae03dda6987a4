"""A program once its macros are expanded."""

import re
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import msgspec

from shardcheck.contract.errors import Refusal
from shardcheck.statements.syntax import Name, Statement

Op: TypeAlias = Literal[
    "rename", "concat", "split", "permute", "cast", "add", "remove",
    "fused_qkv", "fused_qkv_old", "fused_qkv_tp", "fused_ffn",
    "stack", "unstack", "reshape", "slice", "pad", "interleave", "deinterleave",
]  # fmt: skip
# An op, and the further fields of its `Step`.
Form: TypeAlias = tuple[Op, dict[str, Any]]

_SHAPING = ("stack", "unstack", "reshape", "slice", "pad", "interleave", "deinterleave")

# `a^T` is read through a temporary with this ending.
TRANSPOSED = "_transpose_tmp"


class Step(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Read the inputs and bind the outputs. Steps always run forwards: `reverse` is already applied."""

    op: Op
    # None for `add`.
    inputs: tuple[str, ...]
    # None for `remove`.
    outputs: tuple[str, ...]
    # The index of the statement that it comes from.
    statement: int
    # For every step that joins, cuts or pads.
    axis: int | None = None
    # For `permute`: output axis i is input axis permutation[i]. An empty one reverses all axes.
    permutation: tuple[int, ...] | None = None
    # For `cast`.
    dtype: str | None = None
    # For the QKV macros.
    num_heads: int | None = None
    num_key_value_groups: int | None = None
    # For a fused macro that states the TP degree of its input or its output.
    source_degree: int | None = None
    target_degree: int | None = None
    # For `concat` and `split`, if stated: each part's extent. For interleaving: each part's run.
    sizes: tuple[int, ...] | None = None
    # For `reshape`. One extent may be -1.
    shape: tuple[int, ...] | None = None
    # For `slice` and `pad`: the short tensor lies at start:stop in the long one, whose extent is `size`.
    start: int | None = None
    stop: int | None = None
    size: int | None = None

    @property
    def hides_degrees(self) -> bool:
        """Whether shards say nothing of the TP degree of a tensor on its other side."""
        return self.op in _SHAPING or bool(self.source_degree or self.target_degree)


@dataclass(frozen=True)
class Program:
    statements: tuple[Statement, ...]
    steps: tuple[Step, ...]
    reverse: bool

    def refusal(self, step: Step, message: str, code: str = "invalid_statement", name: str = "") -> Refusal:
        """Points at the step's statement, and in it at what `name` was written as."""
        statement = self.statements[step.statement]
        written = statement.right + statement.left if self.reverse else statement.left + statement.right
        column = next((each.column for each in written if _stands_for(each, name)), None)
        return statement.refusal(message, column, code)

    def spelling(self, step: Step, permutation: tuple[int, ...]) -> str:
        """How a plan spells a step's permutation: as its author did, if it was written out."""
        if step.permutation and not self.reverse:
            return self.statements[step.statement].attributes["permute"].value
        return str(list(permutation))


def _stands_for(written: Name, name: str) -> bool:
    def skeleton(text: str) -> str:
        return re.sub(r"\$LAYER_ID_OFFSET|\$LAYER_ID|\$EXPERT_ID|[0-9*]", "", text)

    name = name.removesuffix(TRANSPOSED) if written.transposed else name
    if written.numbers or "$" in written.text or "*" in written.text:
        return skeleton(written.text + "_" * bool(written.numbers)) == skeleton(name)
    return written.text == name
