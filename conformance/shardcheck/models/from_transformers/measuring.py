"""Measuring, on a tiny model, what names cannot tell: how it norms, and which rows RoPE turns together."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch

from shardcheck.contract.errors import Refusal
from shardcheck.models.from_transformers import library
from shardcheck.models.model import Model
from shardcheck.models.roles import ROLES, Conventions, Roles
from shardcheck.tensors.views import View

# The norm that each of these must read.
_FEEDS = {"q": "attention_norm", "up": "mlp_norm", "router": "mlp_norm"}
_TOKENS = 8


def measured(model: Model, roles: Roles) -> Conventions:
    """Raises `Refusal` if it does not work as its roles say, in one of the ways that are known."""
    names = {view: name for name, view in reversed([*model.in_memory.items()])}
    with library.asking("run it"), torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        real = library.built(model.config, torch.float32).eval()
        for parameter in real.parameters():
            parameter.normal_(0, 0.3)

        def module(view: View) -> Any:
            if view not in names:
                raise Refusal("transformers rearranges its attention or its norms when it loads them")
            return real.get_submodule(names[view].rpartition(".")[0])

        def logits() -> torch.Tensor:
            return torch.as_tensor(real(torch.arange(3, 3 + _TOKENS)[None], use_cache=False).logits)

        _check_wiring(roles, module, logits)
        return Conventions(_norm_offset(roles, module), _rotary(roles, module, logits))


def _check_wiring(roles: Roles, module: Callable[[View], Any], run: Callable[[], object]) -> None:
    """Some models have Llama's names for norms that lie elsewhere, or run attention beside the MLP."""
    seen: dict[Any, tuple[torch.Tensor, Any]] = {}
    pairs = []
    for layer in roles.layers:
        for role in _FEEDS.keys() & layer.played.keys():
            if _FEEDS[role] not in layer.played:
                raise Refusal(f"no norm comes before the tensor with the role {role}")
            pairs.append((role, module(layer.played[_FEEDS[role]]), module(layer.played[role])))
    hooks = [
        each.register_forward_hook(lambda own, args, output: seen.update({own: (args[0], output)}))
        for pair in pairs
        for each in pair[1:]
    ]
    run()
    for hook in hooks:
        hook.remove()
    for role, norm, linear in pairs:
        if not (
            norm in seen and linear in seen and torch.equal(seen[norm][1].ravel(), seen[linear][0].ravel())
        ):
            raise Refusal(f"the tensor with the role {role} does not read the norm that its name suggests")


def _norm_offset(roles: Roles, module: Callable[[View], Any]) -> Literal[0, 1]:
    offsets: list[Literal[0, 1]] = [0, 1]
    for played in (roles.ends, *(layer.played for layer in roles.layers)):
        for norm in (module(view) for role, view in played.items() if role in ROLES and ROLES[role].is_norm):
            # Large, so that no epsilon shows, and off centre, so that subtracting the mean does.
            x = 100 * (torch.randn(1, 2, len(norm.weight)) + 1)
            unit, found = x * x.square().mean(-1, keepdim=True).rsqrt(), norm(x)
            offsets = [n for n in offsets if torch.allclose(found, unit * (norm.weight + n), atol=1e-3)]
    if not offsets:
        raise Refusal("its norms are not all RMS norms of one kind")
    return offsets[0]


def _rotary(
    roles: Roles, module: Callable[[View], Any], logits: Callable[[], torch.Tensor]
) -> Literal["halves", "neighbours"]:
    """Negating two rows of every query and key head changes nothing only if they turn together."""
    if not all({"q", "k"} <= layer.played.keys() for layer in roles.layers):
        raise Refusal("RoPE can be measured only where every layer has plain queries and keys")
    size, before = roles.layers[0].played["q"].shape[0] // roles.heads, logits()

    def heads() -> Iterator[torch.Tensor]:
        for linear in (module(layer.played[role]) for layer in roles.layers for role in "qk"):
            yield from (each.unflatten(0, (-1, size)) for each in linear.parameters())

    def turns_with_first(row: int) -> bool:
        for each in heads():
            each[:, [0, row]] *= -1
        after = logits()
        for each in heads():
            each[:, [0, row]] *= -1
        return bool((after - before).abs().max() < 1e-4 * before.std())

    partners = [*filter(turns_with_first, range(1, size // 2 + 1))]
    if len(partners) != 1:
        raise Refusal("its attention does not use RoPE in a way that is known")
    return "neighbours" if partners == [1] and size > 2 else "halves"
