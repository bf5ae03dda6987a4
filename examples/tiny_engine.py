"""A Llama engine in NumPy with a format of its own. `python tiny_engine.py FOLDER FILE` converts a model."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

Array = np.typing.NDArray[Any]
SETTINGS = ("num_hidden_layers", "head_dim", "rope_theta", "rms_norm_eps")


def convert(folder: Path, file: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    if config["hidden_act"] != "silu":
        sys.exit(f"not supported: {config['hidden_act']}")
    weights = {name: w for part in folder.glob("*.safetensors") for name, w in load_file(part).items()}
    weights.setdefault("lm_head.weight", weights["model.embed_tokens.weight"])
    contents: dict[str, Any] = weights | {key: config[key] for key in SETTINGS}
    np.savez(file, **contents)


class Model:
    def __init__(self, file: Path) -> None:
        with np.load(file) as arrays:
            self.weights = {
                name.removeprefix("model.").removesuffix(".weight"): arrays[name] for name in arrays
            }
        self.layers, self.head_size, self.base, self.epsilon = (self.weights[key].item() for key in SETTINGS)

    def forward(self, token_ids: list[int]) -> Array:
        x = self.weights["embed_tokens"][token_ids]
        for layer in (f"layers.{number}" for number in range(self.layers)):
            x = x + self.attention(self.norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn")
            x = x + self.mlp(self.norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
        return self.linear(self.norm(x, "norm"), "lm_head")

    def linear(self, x: Array, name: str) -> Array:
        return np.asarray(x @ self.weights[name].T)

    def norm(self, x: Array, name: str) -> Array:
        return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + self.epsilon) * self.weights[name])

    def mlp(self, x: Array, name: str) -> Array:
        gate, up = self.linear(x, f"{name}.gate_proj"), self.linear(x, f"{name}.up_proj")
        return self.linear(gate / (1 + np.exp(-gate)) * up, f"{name}.down_proj")

    def attention(self, x: Array, name: str) -> Array:
        q, k, v = (self.linear(x, f"{name}.{n}_proj").reshape(len(x), -1, self.head_size) for n in "qkv")
        k, v = (each.repeat(q.shape[1] // each.shape[1], 1) for each in (k, v))
        scores = np.einsum("qhd,khd->hqk", self.rotated(q), self.rotated(k)) / self.head_size**0.5
        shares = np.tril(np.exp(scores - scores.max(-1, keepdims=True)))
        mixed = np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), v)
        return self.linear(mixed.reshape(len(x), -1), f"{name}.o_proj")

    def rotated(self, x: Array) -> Array:
        speeds = self.base ** -(np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.arange(len(x))[:, None, None] * speeds
        (a, b), cos, sin = np.split(x, 2, -1), np.cos(angles), np.sin(angles)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
