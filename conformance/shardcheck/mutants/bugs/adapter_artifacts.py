"""Mistakes in loading artifacts and conditioning states; most are one check left out."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from shardcheck.mutants.bugs.adapter_base import Loader
from shardcheck.mutants.seeding import bug
from shardcheck.reference.adapters import Fingerprints, load_artifact
from shardcheck.reference.adapters.artifacts import layer_keys

Tensors = Mapping[str, torch.Tensor]


@bug("validation")
class ArtifactHeaderUnchecked(Loader):
    """Takes any schema and version on which metadata and manifest agree."""

    place = "check_header"


@bug("validation")
class ArtifactManifestHashUnchecked(Loader):
    """Does not hash the manifest."""

    place = "check_manifest_hash"


@bug("validation")
class ArtifactManifestAnySpelling(Loader):
    """Takes any JSON for canonical."""

    place = "check_canonical"


@bug("validation")
class ArtifactUnknownKeysIgnored(Loader):
    """Looks for missing keys, but not for unknown ones."""

    place = "check_keys"

    @staticmethod
    def mistake(right: Any, document: Any, required: Any, optional: Any = ()) -> Any:
        return right(document, required, tuple(document))


@bug("validation")
class ArtifactDisagreementUnchecked(Loader):
    """Does not compare the manifest's schema, version and type with the metadata's."""

    place = "check_agreement"


@bug("validation")
class ArtifactAnyDigest(Loader):
    """Takes any text for a digest."""

    place = "check_digest"


@bug("incomplete-accepted")
class ArtifactListingUnchecked(Loader):
    """Checks only the tensors that are both stored and listed."""

    place = "check_listed"


@bug("validation")
class ArtifactShapesUnchecked(Loader):
    """Does not compare shapes with the manifest."""

    place = "check_entry_shape"


@bug("validation")
class ArtifactDtypesUnchecked(Loader):
    """Does not compare dtypes with the manifest."""

    place = "check_entry_dtype"


@bug("validation")
class ArtifactTensorsUnhashed(Loader):
    """Does not hash the tensors."""

    place = "check_entry_hash"


@bug("dtype")
class ArtifactAnyDtype(Loader):
    """Takes any dtype that the manifest lists."""

    place = "check_bfloat16"


@bug("validation")
class ArtifactEmbeddingUnchecked(Loader):
    """Takes whatever tensors an embedding's manifest lists."""

    place = "check_embedding"


@bug("adapter-keys")
class ArtifactExtraLayersIgnored(Loader):
    """Reads the layers that it expects, and passes over any others."""

    place = "check_layers"

    @staticmethod
    def mistake(right: Any, tensors: Tensors, sizes: Any) -> Any:
        expected = {key for keys in layer_keys(sizes).values() for key in keys}
        return right({key: tensors[key] for key in expected & tensors.keys()}, sizes)


@bug("validation")
class ArtifactTypeUnchecked(Loader):
    """Takes each file for what it says it is, not for what was asked for."""

    place = "load_pair"

    @staticmethod
    def mistake(right: Any, first: Path, second: Path, sizes: Any, **strengths: float) -> Any:
        files = sorted([first, second], key=lambda file: load_artifact(file, sizes).manifest.artifact_type)
        return right(*files, sizes, **strengths)


@bug("validation")
class PairFingerprintsUnchecked(Loader):
    """Pairs any embedding with any adapter."""

    place = "check_compatible"


@bug("validation")
class PairIgnoresPhaseFingerprint(Loader):
    """Compares every fingerprint but the phase's."""

    place = "check_compatible"

    @staticmethod
    def mistake(right: Any, first: Fingerprints, second: Fingerprints, between: str) -> Any:
        return right(first, replace(second, phase=first.phase), between)


@bug("validation")
class PairIgnoresSourceFingerprint(Loader):
    """Compares every fingerprint but the source's."""

    place = "check_compatible"

    @staticmethod
    def mistake(right: Any, first: Fingerprints, second: Fingerprints, between: str) -> Any:
        return right(first, replace(second, source=first.source), between)


@bug("validation")
class PairIgnoresConfigFingerprint(Loader):
    """Compares every fingerprint but the config's."""

    place = "check_compatible"

    @staticmethod
    def mistake(right: Any, first: Fingerprints, second: Fingerprints, between: str) -> Any:
        return right(first, replace(second, config=first.config), between)


@bug("lora-scale", "scale")
class PairZeroStrengthIsDefault(Loader):
    """Takes a strength of 0 for one that was not given."""

    place = "load_pair"

    @staticmethod
    def mistake(right: Any, *files: Any, **strengths: float) -> Any:
        return right(*files, **{key: value or 1.0 for key, value in strengths.items()})


@bug("validation")
class ConditioningVersionUnchecked(Loader):
    """Reads states of any schema and version."""

    place = "check_version"


@bug("validation")
class ConditioningFilesUnchecked(Loader):
    """Compares the fingerprints, but not the hashes of the pair's files."""

    place = "check_files"


@bug("validation")
class ConditioningFingerprintsUnchecked(Loader):
    """Compares the hashes of the pair's files, but not the fingerprints."""

    place = "check_fingerprints"


@bug("validation")
class ConditioningShapeUnchecked(Loader):
    """Takes states of any shape."""

    place = "check_shape"


@bug("dtype")
class ConditioningAnyDtype(Loader):
    """Takes states of any dtype."""

    place = "check_float32"


@bug("validation")
class ConditioningInfinityPasses(Loader):
    """Looks for NaN, but not for infinities."""

    place = "check_finite"

    @staticmethod
    def mistake(right: Any, states: torch.Tensor) -> Any:
        return right(states[~states.isinf()])


@bug("validation")
class ConditioningNanPasses(Loader):
    """Looks for infinities, but not for NaN."""

    place = "check_finite"

    @staticmethod
    def mistake(right: Any, states: torch.Tensor) -> Any:
        return right(states[~states.isnan()])
