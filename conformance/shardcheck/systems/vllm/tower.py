"""How vLLM fuses and cuts a vision tower and its projector, which every stage has."""

from shardcheck.contract.errors import Refusal
from shardcheck.models.roles import Roles
from shardcheck.systems.vllm.layers import Parameters, Part, Traits
from shardcheck.tensors import views

# By the last part of a module's name. Every rank has the whole of any other.
_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
# With the count of equal parts that the checkpoint has fused already.
_BY_ROWS = {"qkv": 3, "linear_fc1": 1, "linear_1": 1}
_BY_COLUMNS = ("attn.proj", "o_proj", "down_proj", "linear_fc2", "linear_2")


def tower_parameters(model: Roles, traits: Traits, tp: Part) -> Parameters:
    """Raises `Refusal` if its sizes do not divide."""
    heads = model.size.get("vision_config.num_heads") or model.size.get("vision_config.num_attention_heads")
    if heads and heads % tp.size:
        raise Refusal(f"the vision tower's {heads} heads do not divide among {tp.size} ranks")
    for name, view in model.carried.items():
        path, _, leaf = name.rpartition(".")
        parent, _, module = path.rpartition(".")
        if fused := next((each for each, parts in _FUSED.items() if module in parts), None):
            name = f"{parent}.{fused}.{leaf}"
            view = views.concat([tp.of(model.carried[f"{parent}.{part}.{leaf}"]) for part in _FUSED[fused]])
        elif count := _BY_ROWS.get(module):
            view = views.concat([tp.of(views.share(view, 0, number, count)) for number in range(count)])
        elif path.endswith(_BY_COLUMNS) and leaf == "weight":
            view = tp.of(view, 1)
        yield traits.renamed(name), view
