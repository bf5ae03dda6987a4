"""The models and sizes that Megatron cannot have."""

from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.models.configs import meaning
from shardcheck.models.model import Model
from shardcheck.models.roles import Layer, Roles
from shardcheck.systems.megatron.function_arguments import text_settings
from shardcheck.systems.megatron.run import Run

_NEEDED = (
    ("attention_norm", "attention_output_norm"),
    ("q", "gated_q", "kv_down", "delta_q"),
    ("o", "delta_out"),
    ("mlp_norm", "mlp_output_norm"),
    ("down", "router"),
)
# The size that counts the groups of a mixer with this role. TP deals out whole groups.
_GROUPS = {"delta_out": "linear_num_key_heads", "mamba_out_proj": "n_groups"}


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
    for key in (key for role, key in _GROUPS.items() if roles.has(role)):
        if not run.te:
            raise Refusal("only TransformerEngine's spec has delta nets and Mamba mixers")
        if roles.size(key) % run.tp:
            raise Refusal(f"{key}, which is {roles.size(key)}, does not divide among {run.tp} ranks")
    if roles.has("wide_k_norm") and roles.kv_heads % run.tp:
        raise Refusal(f"a norm over {roles.kv_heads} KV heads is not described on {run.tp} ranks")
    for layer in roles.layers:
        if "k" in layer.played and roles.kv_heads % run.tp and run.tp % roles.kv_heads:
            raise Refusal(f"{roles.kv_heads} KV heads are neither a multiple nor a divisor of {run.tp} ranks")
        _check_biases(layer)
        if len(layer.experts) % run.ep:
            raise Refusal(f"{len(layer.experts)} experts do not divide among {run.ep} ranks")
        if run.etp > 1 and layer.experts and "expert_down.bias" in layer.experts[0]:
            raise Refusal(f"experts with biases need etp=1, not {run.etp}")


def check_rope(model: Model) -> None:
    """Only the forms ask. `diff` opens such a save, and reports what it computes."""
    # What the config states comes first, since its defaults may take an import of transformers.
    if "yarn" in meaning(model.config).values() and not model.roles().has("kv_down"):
        config = text_settings(model.config)
        if config.get("rope_type") == "yarn" and (share := config.get("partial_rotary_factor") or 1) < 1:
            raise Refusal(f"Megatron's YaRN turns the whole head, and partial_rotary_factor is {share}")


def roles_of(model: Model) -> Roles:
    """Raises `Refusal` unless they are those of a model that Megatron can build."""
    roles = model.roles()
    if stated(roles, "is_unknown"):
        raise Refusal(f"no class of Megatron's for {model.config.get('model_type')} is described")
    if others := roles.ends.keys() - {"embedding", "norm", "head"}:
        raise Refusal(f"Megatron's model has no place for the role {min(others)}")
    for layer in roles.layers:
        for either in _NEEDED[:1] if is_only_hybrid(roles) else _NEEDED:
            if layer.played.keys().isdisjoint(either):
                raise Refusal(f"Megatron's layer needs a tensor with the role {' or '.join(either)}")
    return roles


def is_only_hybrid(roles: Roles) -> bool:
    """Whether no `GPTModel` can hold it, since each of its layers is a mixer or an MLP alone."""
    return roles.has("mamba_out_proj")


def stated(roles: Roles, trait: str) -> Any:
    """How Megatron-Bridge's class departs from `GPTModel`: `cuts_wide_norms`, `prefix`, `is_unknown`."""
    return roles.systems.get("megatron", {}).get(trait, "")


def _check_biases(layer: Layer) -> None:
    played = layer.played | (layer.experts[0] if layer.experts else {})
    if "kv_down.bias" in played:
        raise Refusal("Megatron's MLA has no bias on its down projections")
    has_bias = "o.bias" in played
    others = (
        role for role in ("down", "router", "expert_down", *["q", "gated_q"] * has_bias) if role in played
    )
    if any((f"{role}.bias" in played) != has_bias for role in others):
        raise Refusal("Megatron gives a bias to every linear layer, to the QKV alone, or to none")
