"""What a PEFT adapter does to each weight of a known base, `target_parameters` included."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path

import torch

from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.contract.files import naming
from shardcheck.contract.text import clean, parse_json
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE, PEFT_PREFIX, PEFT_WEIGHTS_FILE
from shardcheck.reference.adapters import lora, merging, peft_lora
from shardcheck.reference.adapters.files import read_file
from shardcheck.reference.adapters.lora import LoraModule
from shardcheck.reference.adapters.peft_config import PeftConfig, config_of
from shardcheck.reference.adapters.variants import Variants, taken_apart
from shardcheck.tensors.boxes import Shape

# PEFT wraps a module's parameters in the order in which they were registered, which no file keeps.
_KNOWN_ORDER = ["gate_up_proj", "down_proj"]


@dataclass(frozen=True, eq=False)
class Delta:
    # One, or one for each expert of a stacked weight.
    modules: Sequence[LoraModule]
    # The weight is [in, out].
    transposed: bool

    def merged(self, weight: torch.Tensor) -> torch.Tensor:
        """In the weight's dtype, rounded once."""
        matrices = zip(weight.reshape(-1, *weight.shape[-2:]), self.modules, strict=True)
        return torch.stack([merging.merge_weight(*pair, self.transposed) for pair in matrices]).view_as(
            weight
        )

    def value(self) -> torch.Tensor:
        """scale x B x A in float32, laid out as the weight is. DoRA does more than add this."""
        deltas = torch.stack([one.scale * (one.b.float() @ one.a.float()) for one in self.modules])
        return (deltas.mT if self.transposed else deltas).squeeze(0)


@dataclass(frozen=True, eq=False)
class Updates:
    """Both by the name of the base's tensor."""

    deltas: Mapping[str, Delta]
    saved: Mapping[str, torch.Tensor]
    config: PeftConfig
    variants: Variants = field(default_factory=Variants)


def load_updates(folder: Path, shapes: Mapping[str, Shape]) -> Updates:
    """`shapes` has every tensor of the base, as transformers holds it. Raises `Refusal` or `Unsupported`."""
    with naming(path := folder / PEFT_CONFIG_FILE):
        document = parse_json(clean(read_file(path)[0]))
    with naming(folder / PEFT_WEIGHTS_FILE):
        stored = peft_lora.read_weights(folder)
    with naming(path):
        document, stored, variants = taken_apart(document, stored)
        config = config_of(document, with_parameters=True, path=path)
    with naming(folder / PEFT_WEIGHTS_FILE):
        return replace(updates(config, stored, shapes), variants=variants)


def updates(config: PeftConfig, stored: Mapping[str, torch.Tensor], shapes: Mapping[str, Shape]) -> Updates:
    rest, deltas = peft_lora.without_prefix(stored), dict[str, Delta]()
    targeted = defaultdict(list)
    for name in filter(config.targets_parameter, shapes):
        targeted[name.rpartition(".")[0]].append(name)
    for module, names in targeted.items():
        # The wrappers nest, and the first parameter's lies deepest.
        owners = [module + ".base_layer" * depth for depth in reversed(range(len(names)))]
        keys = [(f"{owner}.lora_A.weight", f"{owner}.lora_B.weight") for owner in owners]
        deltas |= _parameters(config, names, [lora.pair_of(rest, *pair) for pair in keys], shapes)
        rest = {key: tensor for key, tensor in rest.items() if not any(key in pair for pair in keys)}
    adapter = peft_lora.assemble(
        config, {PEFT_PREFIX + k: t for k, t in rest.items()}, may_be_empty=bool(deltas)
    )
    kinds = merging.guess_kinds(shapes, adapter)
    peft_lora.check_base(adapter, kinds, shapes)
    for name, one in adapter.modules.items():
        deltas[f"{name}.weight"] = Delta([one], merging.is_transposed(adapter, kinds[name]))
    return Updates(deltas, adapter.saved, config)


def _parameters(
    config: PeftConfig,
    names: list[str],
    pairs: Sequence[tuple[torch.Tensor, torch.Tensor]],
    shapes: Mapping[str, Shape],
) -> dict[str, Delta]:
    """Only the shapes say which pair is whose, and which way round the experts are."""

    def fits(name: str, a: torch.Tensor, b: torch.Tensor, transposed: bool) -> bool:
        shape, matrix = shapes[name], (len(b), a.shape[1])
        rank = config.rank_of(name) * math.prod(shape[:-2])
        is_turned = transposed and len(shape) == 3
        return len(a) == b.shape[1] == rank and shape[-2:] == (matrix[::-1] if is_turned else matrix)

    readings = [
        (order, transposed)
        for order in _orders(names)
        for transposed in {False, any(len(shapes[name]) == 3 for name in names)}
        if all(fits(name, *pair, transposed) for name, pair in zip(order, pairs, strict=True))
    ]
    if not readings:
        sizes = ", ".join(f"A is {list(a.shape)} and B {list(b.shape)}" for a, b in pairs)
        raise Refusal(f"{names[0]!r} is {list(shapes[names[0]])}, but {sizes}", "shape_mismatch")
    if readings[1:]:
        raise Unsupported(f"{names[0]!r}: the shapes fit the adapter in more than one way")
    order, transposed = readings[0]
    return {
        name: Delta(
            [*_experts(*pair, config.rank_of(name), config.scale_of(name))],
            transposed and len(shapes[name]) == 3,
        )
        for name, pair in zip(order, pairs, strict=True)
    }


def _orders(names: list[str]) -> list[tuple[str, ...]]:
    by_leaf = {name.rpartition(".")[2]: name for name in names}
    if by_leaf.keys() == {*_KNOWN_ORDER}:
        return [tuple(by_leaf[leaf] for leaf in _KNOWN_ORDER)]
    if len(names) > 4:
        raise Unsupported(f"{names[0]!r}: more than 4 parameters of one module have an adapter")
    return [*permutations(names)]


def _experts(a: torch.Tensor, b: torch.Tensor, rank: int, scale: float) -> Iterator[LoraModule]:
    """A is [experts, rank, in], and B is [out, rank, experts]."""
    for own_a, own_b in zip(a.unflatten(0, (-1, rank)), b.unflatten(1, (rank, -1)).unbind(2), strict=True):
        yield LoraModule(own_a, own_b, scale)
