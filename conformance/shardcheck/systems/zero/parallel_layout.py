"""ZeRO beneath DeepSpeed's AutoTP and AutoEP: each rank's slices have ZeRO partitions of their own.

Rank r has TP rank r % tp and EP rank r % ep. The ranks that have the same slices share them out as ZeRO does.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.models.model import Model
from shardcheck.models.settings import in_effect
from shardcheck.systems.zero.layout import ZERO2, ZERO3, whole_tensors
from shardcheck.tensors import views
from shardcheck.tensors.views import View

EXPERT = re.compile(r"(.*)\.experts\.w[123]")
_GATE_UP = "experts.gate_up_proj"
# Where there are two names, each has half of every expert's rows.
_RENAMED = {
    "gate.weight": ["router.gate.weight"],
    "gate.e_score_correction_bias": ["router.e_score_correction_bias"],
    _GATE_UP: ["experts.w1", "experts.w3"],
    "experts.down_proj": ["experts.w2"],
}
_DENSE_TYPES = ("llama", "mistral", "qwen2", "qwen3")
_SPARSE_TYPES = ("mixtral", "qwen3_moe")
# By a name's ending: the axis that AutoTP cuts, and whether it deals out whole KV heads there.
_CUTS = {
    r"\.[qkv]_proj\.(weight|bias)": (0, True),
    r"\.o_proj\.weight": (1, True),
    r"\.(gate|up)_proj\.(weight|bias)|lm_head\.weight": (0, False),
    r"\.down_proj\.weight": (1, False),
}
# A source is paired with the next as its target, so those that fit the same models are neighbours.
_SWEEP = (
    *({"world": 4, "tp": 2, "ep": 2}, {"world": 4, "tp": 2}, {"tp": 2}, {"world": 6, "tp": 2}),
    *({"world": 4, "ep": 2}, {"ep": 2}, {"world": 6, "ep": 2}, {"tp": 2, "ep": 4}),
)


class Cut(NamedTuple):
    axis: int
    # Where each rank's slice starts, and where the last ends.
    ends: list[int]


class Part(NamedTuple):
    """The slices of one TP rank, or the experts of one EP rank, as a model of their own."""

    model: Model
    ranks: range


class Plan(NamedTuple):
    # Under DeepSpeed's names.
    model: Model
    cuts: dict[str, Cut]
    dense: list[Part]
    experts: list[Part]

    @property
    def layers(self) -> list[str]:
        """The modules whose experts are dealt out."""
        names = self.experts[0].model.in_memory if self.experts else ()
        return [*dict.fromkeys(name.rpartition(".experts.")[0] for name in names)]


def autoep_names(model: Model) -> Iterator[tuple[str, list[str]]]:
    """Each tensor, with those that AutoEP makes of it."""
    layers = [name.removesuffix(_GATE_UP) for name in model.in_memory if name.endswith(f".{_GATE_UP}")]
    for name in model.in_memory:
        layer = next((layer for layer in layers if name.startswith(layer)), "")
        rest = re.sub(r"^shared_expert(?!s)", "shared_experts", name.removeprefix(layer))
        yield name, [layer + each for each in _RENAMED.get(rest, [rest])] if layer else [name]


def with_autoep_names(model: Model) -> Model:
    held = {
        part: views.share(model.in_memory[name], 1, index, 2) if parts[1:] else model.in_memory[name]
        for name, parts in autoep_names(model)
        for index, part in enumerate(parts)
    }
    return replace(model, in_memory=held)


def plan_of(model: Model, settings: Settings) -> Plan:
    world, tp, ep = settings["world"], settings["tp"], settings["ep"]
    _check(model, world, tp, ep)
    model = with_autoep_names(model) if ep > 1 else model
    held = model.in_memory
    experts = [name for name in held if ep > 1 and EXPERT.fullmatch(name)]
    cuts = {name: cut for name in held if tp > 1 and (cut := _tp_cut(model, name, tp))}
    for name in experts:
        if held[name].shape[0] % ep:
            raise Refusal(f"{held[name].shape[0]} experts do not divide among {ep} ranks")
        cuts[name] = Cut(0, _dealt(held[name].shape[0], 1, ep))

    def parts(names: list[str], count: int) -> Iterator[Part]:
        for index in range(count if names else 0):
            own = {name: held[name] for name in names}
            for name in own.keys() & cuts.keys():
                own[name] = views.cut(own[name], cuts[name].axis, *cuts[name].ends[index : index + 2])
            yield Part(replace(model, in_memory=own), range(index, world, count))

    return Plan(model, cuts, [*parts([n for n in held if n not in experts], tp)], [*parts(experts, ep)])


def _check(model: Model, world: int, tp: int, ep: int) -> None:
    kind = model.config.get("model_type")
    if world % tp or world % ep:
        raise Refusal(f"{world} ranks are no multiple of both tp and ep")
    if ep > 1 and kind not in (*_SPARSE_TYPES, "deepseek_v3"):
        raise Refusal(f"ep is {ep}, and AutoEP is not described for {kind}")
    if tp > 1 and kind not in (*_DENSE_TYPES, *_SPARSE_TYPES):
        raise Refusal(f"tp is {tp}, and AutoTP is not described for {kind}")
    if tp > 1 and ep == 1 and kind in _SPARSE_TYPES:
        raise Refusal("AutoTP leaves experts to AutoEP, so they need an ep above 1")
    if tp > 1 and _kv_heads(model) < tp:
        raise Refusal(f"{_kv_heads(model)} KV heads leave some of {tp} ranks with none")


def _tp_cut(model: Model, name: str, tp: int) -> Cut | None:
    # An embedding is cut only if it is the head too.
    role = next((alias for alias, stored in model.ties.items() if stored == name), name)
    for ending, (axis, by_heads) in _CUTS.items():
        if re.search(f"({ending})$", role):
            size = model.in_memory[name].shape[axis]
            return Cut(axis, _dealt(size, size // _kv_heads(model) if by_heads else 1, tp))
    return None


def _kv_heads(model: Model) -> int:
    return int(in_effect(model.config)["num_key_value_heads"])


def _dealt(size: int, unit: int, count: int) -> list[int]:
    """The first ranks have one unit more."""
    each, spare = divmod(size // unit, count)
    return [*accumulate((unit * (each + (rank < spare)) for rank in range(count)), initial=0)]


def _hold(plain: FormKind, model: Model, settings: Settings) -> Holding:
    plan = plan_of(model, settings)
    ranks: list[dict[str, View]] = [{} for _ in range(settings["world"])]
    for part in (*plan.dense, *plan.experts):
        holding = plain.hold(part.model, {**settings, "world": len(part.ranks)})
        for rank, held in zip(part.ranks, holding.ranks, strict=True):
            ranks[rank] |= held
    return Holding(ranks, whole_tensors(plan.model, settings))


def _resolve(settings: Settings) -> Settings:
    return {**settings, "world": settings["world"] or math.lcm(settings["tp"], settings["ep"])}


ZERO2_PARALLEL, ZERO3_PARALLEL = (
    FormKind(
        f"{plain.name}-parallel",
        f"{plain.summary}, beneath tensor and expert parallelism",
        {"world": None, "tp": 1, "ep": 1},
        partial(_hold, plain),
        _SWEEP,
        "shardcheck.systems.zero.fixture_parallel",
        plain.extras,
        resolve=_resolve,
    )
    for plain in (ZERO2, ZERO3)
)
