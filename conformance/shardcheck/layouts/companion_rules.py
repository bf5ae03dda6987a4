"""Companions as recipes, requests and files declare them. docs/reference/companions.md is normative."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from shardcheck.contract import schemas
from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import load_toml
from shardcheck.tensors.boxes import Shape, TensorInfo
from shardcheck.tensors.companions import Companion, Tied

_OneStar = Annotated[str, msgspec.Meta(pattern=r"\A[^*]*\*[^*]*\Z")]


@dataclass(frozen=True)
class CompanionRule:
    """schemas/companions.schema.json describes each field."""

    of: _OneStar
    name: _OneStar
    per: tuple[Annotated[int, msgspec.Meta(ge=0)], ...] = ()
    shared: bool = False

    def key(self, weight: str) -> str | None:
        """The name that this companion of `weight` would have."""
        head, _, tail = self.of.partition("*")
        if len(weight) < len(head + tail) or not (weight.startswith(head) and weight.endswith(tail)):
            return None
        return self.name.replace("*", weight[len(head) : len(weight) - len(tail)])


class Attached(NamedTuple):
    weight: str
    rule: CompanionRule
    companion: Companion


def load_companions(path: Path) -> tuple[CompanionRule, ...]:
    document = load_toml(path)
    schemas.validate(document, "companions", str(path))
    return companion_rules(document)


def companion_rules(document: Mapping[str, Any]) -> tuple[CompanionRule, ...]:
    """Of a file, recipe or request that fits its schema."""
    return msgspec.convert(document.get("companions", ()), tuple[CompanionRule, ...])


def attach(rules: Sequence[CompanionRule], tensors: Mapping[str, TensorInfo]) -> dict[str, Attached]:
    """The tensors that are companions, each under the first rule that claims it. Raises `Refusal`."""
    found: dict[str, Attached] = {}
    for rule in rules:
        for weight, (shape, _) in tensors.items():
            key = rule.key(weight)
            if key is not None and key in tensors and key not in found:
                found[key] = Attached(weight, rule, _tie(rule, key, tensors[key], weight, shape))
    for key, (weight, _, _) in found.items():
        if weight in found:
            cause = f"{key!r} is a companion of {weight!r}, which is one itself"
            raise Refusal(
                f"{cause}; tie it to {found[weight].weight!r} in an earlier rule", "invalid_document"
            )
    return found


def _tie(rule: CompanionRule, key: str, own: TensorInfo, weight: str, shape: Shape) -> Companion:
    leading, skipped = len(own.shape) - len(rule.per), len(shape) - len(rule.per)
    problem = f"{key!r} {list(own.shape)} does not fit {weight!r} {list(shape)} with per = {list(rule.per)}"
    if leading < 0 or ((leading or any(rule.per)) and leading > skipped):
        raise Refusal(problem, "shape_mismatch")
    last = (Tied(skipped + n, ratio) if ratio else own.shape[leading + n] for n, ratio in enumerate(rule.per))
    companion = Companion(key, own.dtype, (*map(Tied, range(leading)), *last), shared=rule.shared)
    if companion.shape(shape) != tuple(own.shape):
        raise Refusal(f"{problem}, which makes it {list(companion.shape(shape))}", "shape_mismatch")
    return companion
