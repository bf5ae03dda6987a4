"""The models and sizes that Megatron cannot have."""

from shardcheck.contract.errors import Refusal
from shardcheck.models.decoder import Attention, Decoder, Layer, Mlp, Moe
from shardcheck.models.model import Model
from shardcheck.systems.megatron.run import Run


def decoder_of(model: Model) -> Decoder:
    if model.decoder is None:
        raise Refusal(f"Megatron's names for {model.config.get('model_type')} are not known")
    return model.decoder


def expert_count(decoder: Decoder) -> int:
    return max((len(layer.mlp.experts) for layer in decoder.layers if isinstance(layer.mlp, Moe)), default=0)


def check(decoder: Decoder, run: Run) -> None:
    """A matrix that does not divide among its ranks is refused when it is cut."""
    if sum(run.chunks) != len(decoder.layers):
        raise Refusal(f"the stages have {sum(run.chunks)} layers, and the model {len(decoder.layers)}")
    if run.padded_vocab < (vocabulary := decoder.embedding.shape[0]):
        raise Refusal(f"the padded vocabulary of {run.padded_vocab} is less than the model's {vocabulary}")
    if run.ep > 1 and not expert_count(decoder):
        raise Refusal(f"ep is {run.ep}, and the model has no experts")
    for layer in decoder.layers:
        _check_heads(layer, run.tp)
        _check_biases(layer)
        if isinstance(layer.mlp, Moe):
            _check_experts(layer.mlp, run)


def _check_heads(layer: Layer, tp: int) -> None:
    attention = layer.attention
    if attention.heads % tp:
        raise Refusal(f"{attention.heads} attention heads do not divide among {tp} ranks")
    if isinstance(attention, Attention) and attention.kv_heads % tp and tp % attention.kv_heads:
        raise Refusal(f"{attention.kv_heads} KV heads are neither a multiple nor a divisor of {tp} ranks")


def _check_biases(layer: Layer) -> None:
    attention, mlp = layer.attention, layer.mlp
    others = [mlp.down] if isinstance(mlp, Mlp) else [mlp.router, mlp.experts[0].down]
    if isinstance(attention, Attention):
        others += [attention.q] if attention.o.bias else []
    elif attention.kv_down.bias:
        raise Refusal("Megatron's MLA has no bias on its down projections")
    if any((other.bias is None) != (attention.o.bias is None) for other in others):
        raise Refusal("Megatron gives a bias to every linear layer, to the QKV alone, or to none")


def _check_experts(moe: Moe, run: Run) -> None:
    if len(moe.experts) % run.ep:
        raise Refusal(f"{len(moe.experts)} experts do not divide among {run.ep} ranks")
    if run.etp > 1 and moe.experts[0].down.bias:
        raise Refusal(f"experts with biases need etp=1, not {run.etp}")
