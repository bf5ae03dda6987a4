"""The models and sizes that Megatron cannot have."""

from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.models.roles import Layer, Roles
from shardcheck.systems.megatron.run import Run


def check(roles: Roles, run: Run) -> None:
    """A matrix that does not divide among its ranks is refused when it is cut."""
    if sum(run.chunks) != len(roles.layers):
        raise Refusal(f"the stages have {sum(run.chunks)} layers, and the model {len(roles.layers)}")
    if run.padded_vocab < (vocabulary := roles.ends["embedding"].shape[0]):
        raise Refusal(f"the padded vocabulary of {run.padded_vocab} is less than the model's {vocabulary}")
    if run.ep > 1 and not roles.expert_count:
        raise Refusal(f"ep is {run.ep}, and the model has no experts")
    if roles.heads % run.tp:
        raise Refusal(f"{roles.heads} attention heads do not divide among {run.tp} ranks")
    for layer in roles.layers:
        if "k" in layer.played and roles.kv_heads % run.tp and run.tp % roles.kv_heads:
            raise Refusal(f"{roles.kv_heads} KV heads are neither a multiple nor a divisor of {run.tp} ranks")
        _check_biases(layer)
        if len(layer.experts) % run.ep:
            raise Refusal(f"{len(layer.experts)} experts do not divide among {run.ep} ranks")
        if run.etp > 1 and layer.experts and "expert_down.bias" in layer.experts[0]:
            raise Refusal(f"experts with biases need etp=1, not {run.etp}")


def roles_of(model: Model) -> Roles:
    """Raises `Refusal` unless they are those of a model that Megatron can build."""
    roles = model.roles()
    if others := roles.ends.keys() - {"embedding", "norm", "head"}:
        raise Refusal(f"Megatron's model has no place for the role {min(others)}")
    for layer in roles.layers:
        for either in (("attention_norm",), ("q", "kv_down"), ("o",), ("mlp_norm",), ("down", "router")):
            if layer.played.keys().isdisjoint(either):
                raise Refusal(f"Megatron's layer needs a tensor with the role {' or '.join(either)}")
    return roles


def _check_biases(layer: Layer) -> None:
    played = layer.played | (layer.experts[0] if layer.experts else {})
    if "kv_down.bias" in played:
        raise Refusal("Megatron's MLA has no bias on its down projections")
    has_bias = "o.bias" in played
    others = (role for role in ("down", "router", "expert_down", *["q"] * has_bias) if role in played)
    if any((f"{role}.bias" in played) != has_bias for role in others):
        raise Refusal("Megatron gives a bias to every linear layer, to the QKV alone, or to none")
