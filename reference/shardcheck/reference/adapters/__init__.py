"""Loading, merging and converting LoRA adapters. docs/reference/adapters.md has the rules.

Invalid input raises `Refusal`, and a valid adapter of a kind that the rules do not cover `Unsupported`.
"""

from shardcheck.models.adapter_requests import ArtifactSizes, LlamaBase
from shardcheck.reference.adapters.answers import answer_convert_adapter as answer_convert_adapter
from shardcheck.reference.adapters.answers import answer_load_adapter as answer_load_adapter
from shardcheck.reference.adapters.artifact_manifest import ArtifactManifest, Fingerprints, TensorEntry
from shardcheck.reference.adapters.artifacts import Artifact, load_artifact
from shardcheck.reference.adapters.conditioning import Conditioning, load_conditioning, save_conditioning
from shardcheck.reference.adapters.converting import convert_to_gguf
from shardcheck.reference.adapters.files import FileIdentity
from shardcheck.reference.adapters.gguf_lora import load_gguf
from shardcheck.reference.adapters.lora import LoraAdapter, LoraModule
from shardcheck.reference.adapters.merging import merge_adapter, merge_peft
from shardcheck.reference.adapters.pairs import ArtifactPair, PairDiagnostics, load_pair
from shardcheck.reference.adapters.peft_config import PeftConfig
from shardcheck.reference.adapters.peft_lora import PeftAdapter, load_peft

__all__ = [
    "Artifact",
    "ArtifactManifest",
    "ArtifactPair",
    "ArtifactSizes",
    "Conditioning",
    "FileIdentity",
    "Fingerprints",
    "LlamaBase",
    "LoraAdapter",
    "LoraModule",
    "PairDiagnostics",
    "PeftAdapter",
    "PeftConfig",
    "TensorEntry",
    "convert_to_gguf",
    "load_artifact",
    "load_conditioning",
    "load_gguf",
    "load_pair",
    "load_peft",
    "merge_adapter",
    "merge_peft",
    "save_conditioning",
]
