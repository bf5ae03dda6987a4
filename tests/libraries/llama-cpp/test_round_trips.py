"""Adapters that real PEFT saved and the reference converted, in llama.cpp's own loader."""

import gguf
import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

from shardcheck.reference.adapters import LlamaBase, convert_to_gguf
from shardcheck.tensors import gguffile

TINY = {
    "vocab_size": 23,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 8,
}
LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
TOKENS = [3, 17, 0, 22, 9, 9, 14]


def with_adapter(model, folder, dtype=torch.float32, **config):
    """Gives A and B random values, and saves them."""
    model = get_peft_model(model, LoraConfig(**{"r": 4, "lora_alpha": 8, **config}))
    weights = {name: value for name, value in model.named_parameters() if ".lora_" in name}
    for name, value in weights.items():
        owner, _, attribute = name.rpartition(".")
        weights[name] = torch.nn.Parameter((torch.randn(value.shape) / 8).to(dtype))
        setattr(model.get_submodule(owner), attribute, weights[name])
    model.save_pretrained(folder, save_embedding_layers=False)
    return model.eval(), weights


def gguf_rows(matrix, head_dim):
    """Within each head, GGUF's row 2j + s is Hugging Face's row s * head_dim / 2 + j."""
    head = [s * head_dim // 2 + j for j in range(head_dim // 2) for s in (0, 1)]
    return matrix[[start + row for start in range(0, len(matrix), head_dim) for row in head]]


def same_bytes(first, second):
    return (first.dtype, first.shape) == (second.dtype, second.shape) and torch.equal(
        first.contiguous().view(torch.uint8), second.contiguous().view(torch.uint8)
    )


def llama_gguf(model):
    config, names = model.config, gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    metadata = {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "none",
        "llama.vocab_size": config.vocab_size,
        "llama.context_length": 64,
        "llama.embedding_length": config.hidden_size,
        "llama.feed_forward_length": config.intermediate_size,
        "llama.block_count": config.num_hidden_layers,
        "llama.attention.head_count": config.num_attention_heads,
        "llama.attention.head_count_kv": config.num_key_value_heads,
        "llama.attention.key_length": config.head_dim,
        "llama.attention.value_length": config.head_dim,
        "llama.attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "llama.rope.dimension_count": config.head_dim,
    }
    tensors = {
        names.get_name(name, [".weight"]): (
            gguf_rows(value, config.head_dim) if "q_proj" in name or "k_proj" in name else value
        ).numpy()
        for name, value in model.state_dict().items()
    }
    return gguffile.encode(metadata, tensors)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("target", "module", "sizes", "shapes"),
    [
        (
            "layers.11.self_attn.k_proj",
            "blk.11.attn_k",
            {"num_hidden_layers": 12, "num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 128},
            [(4, 5120), (1024, 4)],
        ),
        (
            "layers.0.mlp.down_proj",
            "blk.0.ffn_down",
            {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 17408},
            [(4, 17408), (5120, 4)],
        ),
    ],
    ids=["attn_k", "ffn_down"],
)
def test_real_sizes_come_back_byte_for_byte(loaded, tmp_path, target, module, sizes, shapes, dtype):
    sizes = TINY | {"hidden_size": 5120} | sizes
    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(**sizes))
    _, weights = with_adapter(model, tmp_path / "peft", dtype, target_modules=[target])
    a, b = weights.values()
    adapter = convert_to_gguf(tmp_path / "peft", LlamaBase(**sizes))
    tensors = loaded(adapter, base={"architecture": "llama", **sizes})
    assert sorted(tensors) == [f"{module}.A", f"{module}.B", f"{module}.scale"]
    assert [a.shape, b.shape] == shapes
    assert same_bytes(tensors[f"{module}.A"], a)
    assert same_bytes(tensors[f"{module}.B"], gguf_rows(b, 128) if "attn_k" in module else b)
    assert tensors[f"{module}.scale"] == 2


@pytest.mark.parametrize(
    "config",
    [
        {"target_modules": LINEAR},
        {"target_modules": ["q_proj", "k_proj"], "r": 1},
        {"target_modules": LINEAR, "use_rslora": True, "r": 3, "lora_alpha": 3},
        {"target_modules": LINEAR, "rank_pattern": {"k_proj": 2}, "alpha_pattern": {"up_proj": 3}},
        {"target_modules": ["embed_tokens", "lm_head"]},
    ],
    ids=["plain", "rank-1", "rslora", "patterns", "embedding-and-head"],
)
def test_logits_match_peft(loaded, tmp_path, config):
    model = LlamaForCausalLM(LlamaConfig(**TINY, initializer_range=0.2))
    (tmp_path / "base.gguf").write_bytes(llama_gguf(model))
    model, _ = with_adapter(model, tmp_path / "peft", **config)
    with torch.no_grad():
        expected = model(torch.tensor([TOKENS])).logits[0]
        with model.disable_adapter():
            without = model(torch.tensor([TOKENS])).logits[0]
    adapter = convert_to_gguf(tmp_path / "peft", LlamaBase(**TINY))
    prefixes = [TOKENS[: end + 1] for end in range(len(TOKENS))]
    logits = torch.stack([loaded(adapter, base_file="base.gguf", logits_after=p)["logits"] for p in prefixes])
    error, effect = (logits - expected).abs().max(), (without - expected).abs().max()
    print(f"logits differ by {error:.1e}; the adapter moves them by {effect:.1e}")
    assert error < 1e-4
    assert effect > 0.1


def qwen35_gguf(hidden, value_heads):
    """Zeros: one gated delta-net layer, which has ssm_alpha, and one attention layer."""
    state, inner, vocab = 4, 8, 5
    values, mixed = state * value_heads, state * (2 + value_heads)
    sizes = {
        "vocab_size": vocab,
        "context_length": 64,
        "embedding_length": hidden,
        "feed_forward_length": inner,
        "block_count": 2,
        "full_attention_interval": 2,
        "attention.head_count": 1,
        "attention.head_count_kv": 1,
        "attention.key_length": 8,
        "attention.value_length": 8,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_count": 8,
        "rope.dimension_sections": [2, 1, 1, 0],
        "ssm.conv_kernel": 4,
        "ssm.inner_size": values,
        "ssm.state_size": state,
        "ssm.time_step_rank": value_heads,
        "ssm.group_count": 1,
    }
    in_both = {
        **dict.fromkeys(["attn_norm", "post_attention_norm"], hidden),
        **dict.fromkeys(["ffn_gate", "ffn_up"], (inner, hidden)),
        "ffn_down": (hidden, inner),
    }
    weights = {
        "token_embd": (vocab, hidden),
        "output_norm": hidden,
        **{f"blk.{layer}.{name}": shape for layer in (0, 1) for name, shape in in_both.items()},
        "blk.0.attn_qkv": (mixed, hidden),
        "blk.0.attn_gate": (values, hidden),
        "blk.0.ssm_conv1d": (mixed, 4),
        "blk.0.ssm_alpha": (value_heads, hidden),
        "blk.0.ssm_beta": (value_heads, hidden),
        "blk.0.ssm_norm": state,
        "blk.0.ssm_out": (hidden, values),
        "blk.1.attn_q": (16, hidden),
        **dict.fromkeys(["blk.1.attn_k", "blk.1.attn_v"], (8, hidden)),
        **dict.fromkeys(["blk.1.attn_q_norm", "blk.1.attn_k_norm"], 8),
        "blk.1.attn_output": (hidden, 8),
    }
    shapes = {f"{name}.weight": shape for name, shape in weights.items()}
    shapes |= dict.fromkeys(["blk.0.ssm_dt.bias", "blk.0.ssm_a"], value_heads)
    metadata = {f"qwen35.{key}": value for key, value in sizes.items()}
    return gguffile.encode(
        {"general.architecture": "qwen35", "tokenizer.ggml.model": "none", **metadata},
        {name: np.zeros(shape, np.float32) for name, shape in shapes.items()},
    )


def test_ssm_alpha_comes_back_byte_for_byte_at_its_real_size(loaded, tmp_path):
    """The converter knows only llama, so this adapter is written directly."""
    (tmp_path / "base.gguf").write_bytes(qwen35_gguf(hidden=5120, value_heads=48))
    a, b = torch.randn(4, 5120), torch.randn(48, 4)
    kind = {"general.architecture": "qwen35", "general.type": "adapter", "adapter.type": "lora"}
    pair = {"blk.0.ssm_alpha.weight.lora_a": a.numpy(), "blk.0.ssm_alpha.weight.lora_b": b.numpy()}
    tensors = loaded(gguffile.encode(kind | {"adapter.lora.alpha": 2.0}, pair), base_file="base.gguf")
    assert same_bytes(tensors["blk.0.ssm_alpha.A"], a) and same_bytes(tensors["blk.0.ssm_alpha.B"], b)
    assert tensors["blk.0.ssm_alpha.scale"] == 0.5
