"""An embedding and the adapter that was trained with it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shardcheck.contract.errors import Refusal
from shardcheck.models.adapter_requests import ArtifactSizes
from shardcheck.reference.adapters.artifact_manifest import Fingerprints
from shardcheck.reference.adapters.artifacts import REAL_SIZES, Artifact, layer_keys, load_artifact
from shardcheck.reference.adapters.lora import LoraModule


@dataclass(frozen=True, kw_only=True)
class PairDiagnostics:
    embedding_sha256: str
    te_adapter_sha256: str
    fingerprints: Fingerprints
    compatible: bool
    hidden_size: int
    virtual_tokens: int
    layers: int
    rank: int
    alpha: float
    embedding_strength: float
    internal_strength: float


@dataclass(frozen=True, eq=False)
class ArtifactPair:
    embedding: Artifact
    te_adapter: Artifact
    sizes: ArtifactSizes
    embedding_strength: float
    internal_strength: float

    @property
    def scale(self) -> float:
        return self.internal_strength * self.sizes.alpha / self.sizes.rank

    @property
    def modules(self) -> Mapping[str, LoraModule]:
        """Fresh copies, in the order of the layers."""
        tensors = self.te_adapter.tensors
        keys = layer_keys(self.sizes)
        return {name: LoraModule(tensors[a], tensors[b], self.scale) for name, (a, b) in keys.items()}

    @property
    def diagnostics(self) -> PairDiagnostics:
        return PairDiagnostics(
            embedding_sha256=self.embedding.identity.sha256,
            te_adapter_sha256=self.te_adapter.identity.sha256,
            fingerprints=self.embedding.manifest.fingerprints,
            compatible=self.embedding.manifest.fingerprints == self.te_adapter.manifest.fingerprints,
            hidden_size=self.sizes.hidden_size,
            virtual_tokens=self.sizes.virtual_tokens,
            layers=self.sizes.layers,
            rank=self.sizes.rank,
            alpha=self.sizes.alpha,
            embedding_strength=self.embedding_strength,
            internal_strength=self.internal_strength,
        )


def load_pair(
    embedding: Path | str,
    te_adapter: Path | str,
    sizes: ArtifactSizes = REAL_SIZES,
    *,
    embedding_strength: float = 1.0,
    internal_strength: float = 1.0,
) -> ArtifactPair:
    if not all(map(math.isfinite, (embedding_strength, internal_strength, sizes.alpha))):
        raise Refusal("the strengths and alpha must be finite", "invalid_document")
    first, second = load_artifact(embedding, sizes), load_artifact(te_adapter, sizes)
    check_type(first, "embedding")
    check_type(second, "te_adapter")
    between = f"{embedding} and {te_adapter}"
    check_compatible(first.manifest.fingerprints, second.manifest.fingerprints, between)
    return ArtifactPair(first, second, sizes, embedding_strength, internal_strength)


def check_type(artifact: Artifact, wanted: str) -> None:
    if artifact.manifest.artifact_type != wanted:
        message = f"artifact_type is {artifact.manifest.artifact_type!r}, not {wanted!r}"
        raise Refusal(f"{artifact.identity.path}: {message}", "invalid_document")


def check_compatible(first: Fingerprints, second: Fingerprints, between: str) -> None:
    if different := [part for part, value in vars(first).items() if value != getattr(second, part)]:
        raise Refusal(
            f"{between} differ in the {' and '.join(different)} fingerprint", "fingerprint_mismatch"
        )
