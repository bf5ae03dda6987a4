"""Conditioning states that were derived from a pair."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch

from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.contract.text import parse_json
from shardcheck.layouts.fragments import Name, parse
from shardcheck.models.adapter_requests import Count
from shardcheck.reference.adapters.artifact_manifest import Fingerprints
from shardcheck.reference.adapters.artifacts import check_names
from shardcheck.reference.adapters.files import FileIdentity, FrozenTensors, read_file
from shardcheck.reference.adapters.pairs import ArtifactPair, check_compatible
from shardcheck.tensors import tensorfile
from shardcheck.tensors.arrays import to_numpy

SCHEMA = "gen2.ideogram4-phase-c-v2.conditioning"
_METADATA_KEY = "conditioning"
_TENSOR = "states"


@dataclass(frozen=True, kw_only=True)
class Header:
    schema: str
    schema_version: int
    mode: Name
    literal: Name
    occurrences: Count
    tapped_layers: Count
    embedding_sha256: str
    te_adapter_sha256: str
    fingerprints: Fingerprints


@dataclass(frozen=True, eq=False, kw_only=True)
class Conditioning:
    mode: str
    literal: str
    occurrences: int
    virtual_tokens: int
    tapped_layers: int
    embedding_sha256: str
    te_adapter_sha256: str
    fingerprints: Fingerprints
    identity: FileIdentity
    _tensors: Mapping[str, torch.Tensor] = field(repr=False)

    @property
    def states(self) -> torch.Tensor:
        """A copy: float32 [occurrences, virtual tokens, hidden x tapped layers]."""
        return self._tensors[_TENSOR]

    @property
    def routable(self) -> bool:
        sizes = self.occurrences, self.virtual_tokens, self.tapped_layers
        return self.mode == "semantic_only" and sizes == (3, 4, 13)


def load_conditioning(path: Path | str, pair: ArtifactPair) -> Conditioning:
    """Refuses states that came from any other pair."""
    with naming(path):
        data, identity = read_file(Path(path))
        tensors = FrozenTensors(tensorfile.decode(data, path))
        header = _header(tensorfile.metadata(data))
        check_version(header)
        check_files(header, pair)
        check_fingerprints(header, pair)
        check_names(tensors, [_TENSOR], "a conditioning file")
        _check_states(tensors[_TENSOR], header, pair)
    fields = {key: value for key, value in vars(header).items() if not key.startswith("schema")}
    return Conditioning(
        **fields, virtual_tokens=pair.sizes.virtual_tokens, identity=identity, _tensors=tensors
    )


def save_conditioning(
    path: Path | str, pair: ArtifactPair, states: torch.Tensor, *, mode: str, literal: str
) -> None:
    """Writes a new file, and only one that `load_conditioning` accepts."""
    if states.ndim != 3 or not states.numel():
        wanted = "[occurrences, virtual tokens, hidden x tapped layers]"
        raise Refusal(f"states has shape {list(states.shape)}, not {wanted}", "shape_mismatch")
    diagnostics = pair.diagnostics
    header = Header(
        schema=SCHEMA,
        schema_version=1,
        mode=mode,
        literal=literal,
        occurrences=len(states),
        tapped_layers=max(states.shape[2] // pair.sizes.hidden_size, 1),
        embedding_sha256=diagnostics.embedding_sha256,
        te_adapter_sha256=diagnostics.te_adapter_sha256,
        fingerprints=diagnostics.fingerprints,
    )
    metadata = {_METADATA_KEY: json.dumps(asdict(header), sort_keys=True)}
    _check_states(states, _header(metadata), pair)
    data = tensorfile.encode({_TENSOR: to_numpy(states)}, metadata)
    with Path(path).open("xb") as file:
        file.write(data)


def check_version(header: Header) -> None:
    if header.schema != SCHEMA:
        raise Refusal(f"schema is {header.schema!r}, not {SCHEMA!r}", "invalid_document")
    if header.schema_version != 1:
        raise Refusal(f"schema_version {header.schema_version} is not supported; 1 is", "unsupported_version")


def check_files(header: Header, pair: ArtifactPair) -> None:
    for named, artifact in (
        (header.embedding_sha256, pair.embedding),
        (header.te_adapter_sha256, pair.te_adapter),
    ):
        if named != artifact.identity.sha256:
            message = f"came from another {artifact.manifest.artifact_type} than {artifact.identity.path}"
            raise Refusal(message, "fingerprint_mismatch")


def check_fingerprints(header: Header, pair: ArtifactPair) -> None:
    check_compatible(header.fingerprints, pair.diagnostics.fingerprints, "the states and the pair")


def check_shape(states: torch.Tensor, header: Header, pair: ArtifactPair) -> None:
    wanted = [header.occurrences, pair.sizes.virtual_tokens, pair.sizes.hidden_size * header.tapped_layers]
    if list(states.shape) != wanted:
        raise Refusal(f"states has shape {list(states.shape)}, not {wanted}", "shape_mismatch")


def check_float32(states: torch.Tensor) -> None:
    if states.dtype != torch.float32:
        raise Refusal(f"states is {states.dtype}, not float32", "dtype_mismatch")


def check_finite(states: torch.Tensor) -> None:
    if not states.isfinite().all():
        raise Refusal("states holds NaN or an infinity", "corrupt_file")


def _check_states(states: torch.Tensor, header: Header, pair: ArtifactPair) -> None:
    check_shape(states, header, pair)
    check_float32(states)
    check_finite(states)


def _header(metadata: Mapping[str, str]) -> Header:
    if _METADATA_KEY not in metadata:
        raise Refusal(f"the metadata has no {_METADATA_KEY!r}", "invalid_document")
    with naming(_METADATA_KEY):
        return parse(parse_json(metadata[_METADATA_KEY].encode()), Header)
