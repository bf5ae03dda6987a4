"""Listing a model's tensors from its config. The blocks that architectures are put together from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.models.configs import Config, meaning
from shardcheck.models.decoder import Attention, Decoder, LatentAttention, Layer, Linear, Mlp, Moe, Mtp
from shardcheck.models.model import Model, Tensor
from shardcheck.tensors import views
from shardcheck.tensors.dtypes import FLOATS
from shardcheck.tensors.views import View

_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")

# Thousands of experts share one.
_tensor = lru_cache(maxsize=256)(Tensor)


class ModelBuilder:
    """Each method enters tensors and gives views of them. `section` is the text model's table, if nested."""

    def __init__(self, config: Config, section: str = "") -> None:
        self.config = config
        self._values = meaning(config)
        self._section = f"{section}." if section else ""
        self._tensors: dict[str, Tensor] = {}
        self._in_memory: dict[str, View] = {}
        self._ties: dict[str, str] = {}
        self._optional: str | None = None
        self.dtype: str = self.get("dtype") or "float32"
        if self.dtype not in FLOATS:
            raise Refusal(f"dtype: {self.dtype!r} is not one of {', '.join(FLOATS)}", "invalid_document")
        self.hidden = self.size("hidden_size")

    def get(self, key: str, default: Any = None) -> Any:
        """`key` is spelled as `configs.meaning` spells it."""
        value = self._values.get(self._section + key, self._values.get(key))
        return default if value is None else value

    def size(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self.get(key, default)
        if type(value) is not int or value < least:
            problem = "is missing" if value is None else f"{value!r:.40} is not a size"
            raise Refusal(f"{key}: {problem}", "invalid_document")
        return value

    def tensor(
        self, name: str, *shape: int, dtype: str | None = None, held: bool = True, **traits: Any
    ) -> View:
        """Unless `held`, transformers has it in memory only as part of another: see `hold`."""
        if len(self._tensors) >= limits.MAX_MODEL_TENSORS:
            raise Refusal(f"the config calls for over {limits.MAX_MODEL_TENSORS} tensors", "limit_exceeded")
        tensor = self._tensors[name] = _tensor(shape, dtype or self.dtype, optional=self._optional, **traits)
        view = views.Whole(tensor.shape, tensor.dtype, name)
        if held:
            self.hold(name, view)
        return view

    def hold(self, name: str, view: View) -> None:
        self._in_memory[name] = view

    def tie(self, name: str, to: View) -> View:
        self._ties[name] = views.first_name(to)
        self.hold(name, to)
        return to

    @contextmanager
    def optional(self, group: str) -> Iterator[None]:
        self._optional = group
        yield
        self._optional = None

    def norm(self, module: str, size: int | None = None) -> View:
        return self.tensor(f"{module}.weight", size or self.hidden, norm=True)

    def linear(self, module: str, outputs: int, inputs: int, bias: bool = False, **traits: Any) -> Linear:
        weight = self.tensor(f"{module}.weight", outputs, inputs, **traits)
        return Linear(weight, self.tensor(f"{module}.bias", outputs, **traits) if bias else None)

    def attention(
        self, module: str, qkv_bias: bool, o_bias: bool, qk_norm: bool = False, sinks: bool = False
    ) -> Attention:
        heads = self.size("num_attention_heads")
        kv_heads, size = self.size("num_key_value_heads", heads), self.size("head_dim", self.hidden // heads)
        if heads % kv_heads:
            raise Refusal(f"num_key_value_heads: {kv_heads} does not divide {heads}", "invalid_document")
        return Attention(
            sinks=self.tensor(f"{module}.sinks", heads) if sinks else None,
            q=self.linear(f"{module}.q_proj", heads * size, self.hidden, qkv_bias),
            k=self.linear(f"{module}.k_proj", kv_heads * size, self.hidden, qkv_bias),
            v=self.linear(f"{module}.v_proj", kv_heads * size, self.hidden, qkv_bias),
            o=self.linear(f"{module}.o_proj", self.hidden, heads * size, o_bias),
            heads=heads,
            kv_heads=kv_heads,
            q_norm=self.norm(f"{module}.q_norm", size) if qk_norm else None,
            k_norm=self.norm(f"{module}.k_norm", size) if qk_norm else None,
        )

    def mlp(
        self,
        module: str,
        size: int,
        bias: bool = False,
        names: Sequence[str] = _PROJECTIONS,
        held: bool = True,
    ) -> Mlp:
        shapes = ((size, self.hidden), (size, self.hidden), (self.hidden, size))
        pairs = zip(names, shapes, strict=True)
        return Mlp(*(self.linear(f"{module}.{name}", *shape, bias, held=held) for name, shape in pairs))

    def experts(
        self, module: str, size: int, names: Sequence[str] = _PROJECTIONS, in_memory: str | None = None
    ) -> tuple[Mlp, ...]:
        """One by one on disk, and stacked in memory."""
        count = self.size("num_experts")
        experts = tuple(self.mlp(f"{module}.{n}", size, names=names, held=False) for n in range(count))
        fused = [views.concat([expert.gate.weight, expert.up.weight]) for expert in experts]
        self.hold(f"{in_memory or module}.gate_up_proj", views.stack(fused))
        self.hold(f"{in_memory or module}.down_proj", views.stack([e.down.weight for e in experts]))
        return experts

    def layer_norms(self, module: str) -> tuple[View, View]:
        return self.norm(f"{module}.input_layernorm"), self.norm(f"{module}.post_attention_layernorm")

    def layer(self, module: str, attention: Attention | LatentAttention, mlp: Mlp | Moe) -> Layer:
        first, second = self.layer_norms(module)
        return Layer(first, attention, second, mlp)

    def embedding(self, module: str = "model") -> View:
        return self.tensor(f"{module}.embed_tokens.weight", self.size("vocab_size"), self.hidden)

    def head(self, embedding: View) -> View:
        if self.get("tie_word_embeddings"):
            return self.tie("lm_head.weight", embedding)
        return self.tensor("lm_head.weight", *embedding.shape)

    def numbered(self, module: str = "model") -> Iterator[tuple[int, str]]:
        """Each layer's number and name."""
        return ((n, f"{module}.layers.{n}") for n in range(self.size("num_hidden_layers")))

    def decoder(self, embedding: View, layers: Sequence[Layer], mtp: Sequence[Mtp] = ()) -> Model:
        """Ends a model with its final norm and its head."""
        norm = self.norm("model.norm")
        return self.model(Decoder(embedding, tuple(layers), norm, self.head(embedding), tuple(mtp)))

    def model(self, decoder: Decoder | None = None) -> Model:
        return Model(self.config, self._tensors, self._in_memory, self._ties, decoder)
