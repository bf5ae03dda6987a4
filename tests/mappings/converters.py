"""Converters in the styles of real ones, each a function from a state dict and a config to an answer."""

import re

import torch

from shardcheck import Unsupported


def rotary(tensor, heads):
    return tensor.reshape(heads, 2, -1, *tensor.shape[1:]).swapaxes(1, 2).reshape(tensor.shape)


def layers(config):
    return [f"model.layers.{number}." for number in range(config["num_hidden_layers"])]


def kept(state, config):
    return state


def like_llama_cpp(state, config):
    """Renames, RoPE's permutation, stacked experts, norms plus 1 in float32, and a tensor of its own."""
    made, config = {"rope_freqs": torch.linspace(1, 8, 5)}, config.get("text_config", config)
    for name, tensor in state.items():
        if found := re.search(r"\.([qk])_proj", name):
            tensor = rotary(
                tensor, config["num_attention_heads" if found[1] == "q" else "num_key_value_heads"]
            )
        if "norm" in name:
            tensor = tensor.float() + 1
        name = name.replace("model.layers.", "blk.").replace("self_attn.", "")
        if found := re.fullmatch(r"(.*)\.experts\.\d+\.(.*)", name):
            made.setdefault(f"{found[1]}.{found[2]}_exps", []).append(tensor)
        else:
            made[name] = tensor
    return {name: torch.stack(each) if isinstance(each, list) else each for name, each in made.items()}


def fused(state, config, ranks=1):
    """QKV by groups, gate and up by ranks, and a padded vocabulary, as Megatron has them."""
    state, groups = dict(state), config["num_key_value_heads"]
    for layer in layers(config):
        for leaf in ("weight", "bias"):
            if f"{layer}self_attn.q_proj.{leaf}" in state:
                parts = [
                    state.pop(f"{layer}self_attn.{x}_proj.{leaf}").unflatten(0, (groups, -1)) for x in "qkv"
                ]
                state[f"{layer}qkv.{leaf}"] = torch.cat(parts, 1).flatten(0, 1)
            if f"{layer}mlp.up_proj.{leaf}" in state:
                parts = [
                    state.pop(f"{layer}mlp.{x}_proj.{leaf}").unflatten(0, (ranks, -1)) for x in ("gate", "up")
                ]
                state[f"{layer}fc1.{leaf}"] = torch.cat(parts, 1).flatten(0, 1)
    for name in {"model.embed_tokens.weight", "lm_head.weight"} & state.keys():
        state[name] = torch.nn.functional.pad(state[name], (0, 0, 0, -len(state[name]) % 64))
    return state


def tensor_parallel(state, config):
    def share(name, tensor, rank):
        if "norm" in name or re.search("(o|down)_proj.bias", name):
            return tensor
        return tensor.chunk(2, int(bool(re.search("(o|down)_proj", name))))[rank]

    whole = fused(state, config, ranks=2)
    return [{name: share(name, tensor, rank) for name, tensor in whole.items()} for rank in range(2)]


def padded_shares(state, config):
    """Each of two ranks pads its share of a matrix."""

    def share(name, tensor, rank):
        if "down_proj" not in name:
            return tensor
        return torch.nn.functional.pad(own := tensor.chunk(2, 1)[rank], (0, -own.shape[1] % 8))

    return [{name: share(name, tensor, rank) for name, tensor in state.items()} for rank in range(2)]


def pipelined(state, config):
    if config["num_hidden_layers"] % 2:
        raise Unsupported("its layers do not divide between two stages")
    stages, each = [{}, {}], config["num_hidden_layers"] // 2
    for name, tensor in state.items():
        if found := re.fullmatch(r"model\.layers\.(\d+)\.(.*)", name):
            stages[int(found[1]) // each][f"layers.{int(found[1]) % each}.{found[2]}"] = tensor
        else:
            stages["embed" not in name][name] = tensor
    return stages


def virtual_stages(state, config):
    """Two ranks take turns, and each numbers the layers of each of its two chunks from 0."""
    if config["num_hidden_layers"] % 4:
        raise Unsupported("its layers do not divide among four chunks")
    ranks, each = [{}, {}], config["num_hidden_layers"] // 4
    for name, tensor in state.items():
        if found := re.fullmatch(r"model\.layers\.(\d+)\.(.*)", name):
            chunk, local = divmod(int(found[1]), each)
            ranks[chunk % 2][f"model{chunk // 2}.{local}.{found[2]}"] = tensor
        else:
            ranks["embed" not in name][name] = tensor
    return ranks


def copied_heads(state, config, head_of=lambda rank, heads: rank * heads // 4):
    """Keys and values on four ranks, of which neighbours have the same head if there are too few."""
    heads = config["num_key_value_heads"]
    if heads % 4 and 4 % heads:
        raise Unsupported("its KV heads do not fit four ranks")

    def share(name, tensor, rank):
        if not re.search(r"\.[kv]_proj", name):
            return tensor
        return tensor.chunk(4)[rank] if heads >= 4 else tensor.chunk(heads)[head_of(rank, heads)]

    return [{name: share(name, tensor, rank) for name, tensor in state.items()} for rank in range(4)]


def experts_on_a_mesh(state, config):
    """Two ranks cut attention, and two such pairs share the experts: some numbered locally, some stacked."""
    ranks, each = [{}, {}, {}, {}], config["num_experts"] // 2
    for rank, held in enumerate(ranks):
        for name, tensor in state.items():
            found = re.fullmatch(r"(.*experts)\.(\d+)\.(.*)", name)
            if not found:
                held[name] = tensor.chunk(2)[rank % 2] if "q_proj" in name else tensor
            elif int(found[2]) // each == rank // 2 and "down" in name:
                held.setdefault(f"{found[1]}.down", {})[int(found[2])] = tensor.chunk(2, 1)[rank % 2]
            elif int(found[2]) // each == rank // 2:
                held[f"{found[1]}.{int(found[2]) % each}.{found[3]}"] = tensor.chunk(2)[rank % 2]
        for name in [name for name in held if name.endswith(".down")]:
            held[name] = torch.stack([tensor for _, tensor in sorted(held[name].items())])
    return ranks


def like_jax(state, config):
    """Layers stacked, kernels transposed with an axis of heads, and a scaled embedding."""
    made = {name: tensor for name, tensor in state.items() if ".layers." not in name}
    made["model.embed_tokens.weight"] = made["model.embed_tokens.weight"] * config["hidden_size"] ** 0.5
    for name in (
        name.removeprefix("model.layers.0.") for name in state if name.startswith("model.layers.0.")
    ):
        parts = [state[layer + name].t() for layer in layers(config)]
        if "q_proj" in name:
            parts = [part.unflatten(-1, (config["num_attention_heads"], -1)) for part in parts]
        made["stack/" + name.replace(".", "/")] = torch.stack(parts)
    return made


def halved(state, config):
    """It always casts, so no element of its answer is unique."""
    return {name: tensor.to(torch.float16) for name, tensor in like_llama_cpp(state, config).items()}


def partly_rotary(state, config):
    """Part of each head is permuted, the halves of a matrix swap, and one vector becomes -exp of itself."""
    state = dict(state)
    for layer in layers(config):
        heads = state[f"{layer}self_attn.q_proj.weight"].unflatten(0, (config["num_attention_heads"], -1))
        turned, rest = heads[:, :-2], heads[:, -2:]
        turned = torch.stack([rotary(head, 1) for head in turned])
        state[f"{layer}self_attn.q_proj.weight"] = torch.cat([rest, turned], 1).flatten(0, 1)
        state[f"{layer}mlp.up_proj.weight"] = torch.cat(state[f"{layer}mlp.up_proj.weight"].chunk(2)[::-1])
        state[f"{layer}input_layernorm.weight"] = -state[f"{layer}input_layernorm.weight"].float().exp()
    return state


def split(state, config):
    """Keys are cut in two in every head, and gate and up take turns."""
    state = dict(state)
    for layer in layers(config):
        heads = state.pop(f"{layer}self_attn.k_proj.weight").unflatten(0, (config["num_key_value_heads"], -1))
        state[f"{layer}k_a"], state[f"{layer}k_b"] = (each.flatten(0, 1) for each in heads.chunk(2, 1))
        pair = [state.pop(f"{layer}mlp.{x}_proj.weight").t() for x in ("gate", "up")]
        state[f"{layer}gate_up"] = torch.stack(pair, -1).flatten(1)
    return state


def text_only(state, config):
    return {name: tensor for name, tensor in state.items() if ".visual." not in name}


def as_function(converter):
    return lambda request: converter(request.state_dict(0), request.config)
