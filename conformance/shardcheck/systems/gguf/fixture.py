"""The file that llama.cpp's converter writes, with the settings and the tokenizer that loaders look for."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import BadOutput, Refusal
from shardcheck.fixtures.saving import Found, Saved
from shardcheck.forms.conversion import Side
from shardcheck.models.configs import Config
from shardcheck.models.settings import in_effect
from shardcheck.systems.gguf.layout import architectures
from shardcheck.tensors import gguffile

FILE = "model.gguf"
# Each key of the metadata, with the keys that a config may have for it.
_SIZES = {
    "block_count": "num_hidden_layers n_layer",
    "context_length": "max_position_embeddings n_positions",
    "embedding_length": "hidden_size n_embd",
    "feed_forward_length": "intermediate_size n_inner",
    "expert_feed_forward_length": "moe_intermediate_size",
    "attention.head_count": "num_attention_heads n_head",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "vocab_size": "vocab_size",
}
_CONSTANTS = {
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_eps layer_norm_epsilon",
    "rope.freq_base": "rope_theta",
}
_NORMAL, _CONTROL, _UNUSED = 1, 3, 5


def write(saved: Saved) -> dict[str, bytes]:
    config = saved.side.model.config
    architecture = architectures()[config["model_type"]]
    own = {f"{architecture}.{key}": value for key, value in _settings(config)}
    metadata = {"general.architecture": architecture, **own, **_tokenizer(saved.side_files, config)}
    return {FILE: gguffile.encode(metadata, saved.whole)}


def read(path: Path, side: Side) -> Found:
    files = sorted(path.glob("*.gguf")) if path.is_dir() else [path]
    if not files:
        raise BadOutput(f"{path}: holds no file that ends in .gguf")
    try:
        parts = [gguffile.read(file) for file in files]
    except Refusal as refusal:
        raise BadOutput(str(refusal)) from refusal
    stated, due = (
        parts[0].metadata.get("general.architecture"),
        architectures()[side.model.config["model_type"]],
    )
    if stated != due:
        raise BadOutput(f"{files[0]}: general.architecture is {stated!r:.60}, not {due!r}")
    tensors = {name: array for part in parts for name, array in part.tensors.items()}
    if len(tensors) < sum(len(part.tensors) for part in parts):
        raise BadOutput(f"{path}: two of its files hold a tensor of one name")
    return Found(tensors)


def _settings(config: Config) -> Iterator[tuple[str, int | float]]:
    settings = in_effect(config)
    for table, kind in ((_SIZES, int), (_CONSTANTS, float)):
        for name, keys in table.items():
            if value := next(filter(None, map(settings.get, keys.split())), None):
                yield name, kind(value)
    if size := settings.get("head_dim"):
        yield "rope.dimension_count", int(size * (settings.get("partial_rotary_factor") or 1))


def _tokenizer(files: Mapping[str, bytes], config: Config) -> dict[str, Any]:
    document, options = (json.loads(files[name]) for name in ("tokenizer.json", "tokenizer_config.json"))
    special = {each["id"]: each["content"] for each in document["added_tokens"]}
    known = {number: token for token, number in document["model"]["vocab"].items()} | special
    ids, numbers = {token: number for number, token in known.items()}, range(config["vocab_size"])
    merges = [each if isinstance(each, str) else " ".join(each) for each in document["model"]["merges"]]
    is_byte_level = "ByteLevel" in json.dumps(document.get("decoder"))
    roles = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
    stated = {
        **({"model": "gpt2", "pre": "gpt-2", "merges": merges} if is_byte_level else {"model": "llama"}),
        **({} if is_byte_level else {"scores": [0.0 if n in special else float(-n) for n in numbers]}),
        "tokens": [known.get(number, f"[PAD{number}]") for number in numbers],
        "token_type": [_CONTROL if n in special else _NORMAL if n in known else _UNUSED for n in numbers],
        "add_bos_token": "SpecialToken" in json.dumps(document.get("post_processor")),
        **{f"{name}_token_id": ids[t] for role, name in roles.items() if (t := options.get(f"{role}_token"))},
    }
    template = files.get("chat_template.jinja", b"").decode() or options.get("chat_template")
    return {f"tokenizer.ggml.{key}": value for key, value in stated.items()} | (
        {"tokenizer.chat_template": template} if template else {}
    )
