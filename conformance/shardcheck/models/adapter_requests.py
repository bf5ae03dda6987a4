"""Typed fields of the adapter requests. docs/reference/adapters.md describes each."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from shardcheck.layouts.fragments import Manifest, Name, Size, Target
from shardcheck.tensors.dtypes import DType

PEFT_CONFIG_FILE = "adapter_config.json"
PEFT_WEIGHTS_FILE = "adapter_model.safetensors"
PEFT_PREFIX = "base_model.model."
CONVERTED_FILE = "adapter.gguf"

Count = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]
# A weight is [out, in] for `linear`, and [in, out] for `conv1d` and `embedding`. `other` takes no LoRA.
ModuleKind = Literal["linear", "conv1d", "embedding", "other"]


@dataclass(frozen=True, kw_only=True)
class LlamaBase:
    """The sizes of a llama model, spelt as in its Hugging Face config."""

    architecture: Literal["llama"] = "llama"
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    num_key_value_heads: Count
    head_dim: Annotated[int, msgspec.Meta(ge=2, multiple_of=2)]
    # If so, its GGUF has no `output.weight`.
    tie_word_embeddings: bool = False


@dataclass(frozen=True, kw_only=True)
class ArtifactSizes:
    """What a loader expects of artifacts. The defaults are the sizes of real files."""

    hidden_size: Count = 4096
    virtual_tokens: Count = 4
    layers: Count = 36
    rank: Count = 4
    alpha: float = 4.0


@dataclass(frozen=True, kw_only=True)
class LoadDocument:
    container: str


@dataclass(frozen=True, kw_only=True)
class LoadPeftDocument:
    adapter: Name
    modules: dict[str, ModuleKind]
    base_shapes: dict[str, tuple[Size, ...]]
    base_dtype: DType = "float32"


@dataclass(frozen=True, kw_only=True)
class LoadGgufDocument:
    file: Name
    base: LlamaBase


@dataclass(frozen=True, kw_only=True)
class LoadArtifactDocument:
    embedding: Name
    te_adapter: Name
    sizes: ArtifactSizes
    conditioning: Name | None = None
    embedding_strength: float = 1.0
    internal_strength: float = 1.0


LOAD_DOCUMENTS = (LoadDocument, LoadPeftDocument, LoadGgufDocument, LoadArtifactDocument)


@dataclass(frozen=True, slots=True, kw_only=True)
class MergeDocument(Manifest):
    adapter: Name
    modules: dict[str, ModuleKind]
    targets: tuple[Target, ...]
    adapter_component: str | None = None
    adapter_checkpoint: Manifest | None = None


@dataclass(frozen=True, kw_only=True)
class ConvertDocument:
    adapter: Name
    base: LlamaBase
