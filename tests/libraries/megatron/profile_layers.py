"""Loading each rank's tensors of a megatron-tp case into Megatron's own layers, and running them."""

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.tensor_parallel import ColumnParallelLinear, RowParallelLinear, VocabParallelEmbedding
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.attention import SelfAttention, SelfAttentionSubmodules
from megatron.core.transformer.identity_op import IdentityOp
from megatron.core.transformer.mlp import MLP, MLPSubmodules

from shardcheck.corpus.sources import stored_fragments
from shardcheck.tensors.arrays import to_torch
from tests.profiles.training import main


def config(hidden, **fields):
    defaults = {"num_attention_heads": dist.get_world_size(), "kv_channels": 1}
    return TransformerConfig(
        num_layers=1,
        hidden_size=hidden,
        tensor_model_parallel_size=dist.get_world_size(),
        use_cpu_initialization=True,
        add_bias_linear=False,
        **defaults | fields,
    )


def loaded(layer, shard):
    assert layer.weight.shape == shard.shape
    layer.weight.copy_(shard)


def gathered(tensor, dim):
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor.contiguous())
    return torch.cat(parts, dim)


def query_key_value(shard, step):
    """Fed the identity, each projection gives its own weight."""
    hidden, heads, groups = shard.shape[1], step["num_heads"], step["num_key_value_groups"]
    size = len(shard) * dist.get_world_size() // (heads + 2 * groups)
    parts = SelfAttentionSubmodules(
        linear_qkv=ColumnParallelLinear, core_attention=IdentityOp, linear_proj=RowParallelLinear
    )
    layer = SelfAttention(
        config(hidden, num_attention_heads=heads, num_query_groups=groups, kv_channels=size), parts, 1
    )
    loaded(layer.linear_qkv, shard)
    query, key, value = (
        gathered(t, 2) for t in layer.get_query_key_value_tensors(torch.eye(hidden)[:, None])
    )
    copies = max(dist.get_world_size() // groups, 1)
    return [t.reshape(hidden, -1).T for t in (query, key[:, :, ::copies], value[:, :, ::copies])]


def gate_and_up(shard):
    """The MLP hands the gate to its activation, and the activation times up to `linear_fc2`."""
    hidden, seen = shard.shape[1], []

    def activation(gate):
        seen.append(gate)
        return torch.ones_like(gate)

    ffn = len(shard) * dist.get_world_size() // 2
    parts = MLPSubmodules(linear_fc1=ColumnParallelLinear, linear_fc2=RowParallelLinear)
    layer = MLP(
        config(hidden, ffn_hidden_size=ffn, gated_linear_unit=True, activation_func=activation), parts
    )
    loaded(layer.linear_fc1, shard)
    layer.linear_fc2.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    layer(torch.eye(hidden)[:, None])
    return [gathered(t, 2)[:, 0].T for t in seen]


def row_parallel(shard, shape):
    options = {"bias": False, "input_is_parallel": False, "skip_bias_add": False}
    layer = RowParallelLinear(
        shape[1], shape[0], config=config(1), init_method=torch.nn.init.zeros_, **options
    )
    loaded(layer, shard)
    return [layer(torch.eye(shape[1]))[0].T]


def embedding(shard, shape):
    padded = len(shard) * dist.get_world_size()
    layer = VocabParallelEmbedding(padded, shape[1], config=config(1), init_method=torch.nn.init.zeros_)
    loaded(layer, shard)
    return [layer(torch.arange(shape[0]))]


@torch.no_grad()
def save(case, folder):
    """Rank 0 saves the weights that the layers behaved as, under the names that the statements give them."""
    if not parallel_state.model_parallel_is_initialized():
        parallel_state.initialize_model_parallel(dist.get_world_size())
    steps = {step["inputs"][0]: step for step in case.request["steps"]}
    weights = {}
    for fragment, payload in sorted(stored_fragments(case), key=lambda pair: pair[0].fragment_id):
        name, shard = fragment.logical_tensor_id, to_torch(payload).float()
        if fragment.rank != dist.get_rank():
            continue
        if name.endswith("linear_qkv.weight"):
            found = query_key_value(shard, steps[name])
        elif name.endswith("linear_fc1.weight"):
            found = gate_and_up(shard)
        elif name.endswith(("linear_proj.weight", "linear_fc2.weight")):
            found = row_parallel(shard, fragment.global_shape)
        elif name.endswith("word_embeddings.weight"):
            found = embedding(shard, fragment.global_shape)
        else:
            continue
        weights |= zip(steps[name]["outputs"], found, strict=True)
    if dist.get_rank() == 0:
        torch.save(weights, folder / "weights.pt")


if __name__ == "__main__":
    # Megatron allocates the results of its collectives on "the current GPU".
    torch.cuda.current_device = lambda: "cpu"
    main(save)
