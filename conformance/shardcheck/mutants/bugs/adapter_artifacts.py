"""Mistakes in loading artifacts and conditioning states; most are one check left out."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from shardcheck.mutants.bugs.patched_reference import Loader
from shardcheck.mutants.seeding import bug
from shardcheck.reference.adapters import Fingerprints, load_artifact
from shardcheck.reference.adapters.artifacts import layer_keys

Tensors = Mapping[str, torch.Tensor]


@bug("validation")
class ArtifactHeaderUnchecked(Loader, place="check_header"):
    """Takes any schema and version on which metadata and manifest agree."""


@bug("validation")
class ArtifactManifestHashUnchecked(Loader, place="check_manifest_hash"):
    """Does not hash the manifest."""


@bug("validation")
class ArtifactManifestAnySpelling(Loader, place="check_canonical"):
    """Takes any JSON for canonical."""


@bug("validation")
class ArtifactUnknownKeysIgnored(Loader, place="check_keys"):
    """Looks for missing keys, but not for unknown ones."""

    def mistake(self, right: Any, document: Any, required: Any, optional: Any = ()) -> Any:
        return right(document, required, tuple(document))


@bug("validation")
class ArtifactDisagreementUnchecked(Loader, place="check_agreement"):
    """Does not compare the manifest's schema, version and type with the metadata's."""


@bug("validation")
class ArtifactAnyDigest(Loader, place="check_digest"):
    """Takes any text for a digest."""


@bug("incomplete-accepted")
class ArtifactListingUnchecked(Loader, place="check_listed"):
    """Checks only the tensors that are both stored and listed."""


@bug("validation")
class ArtifactShapesUnchecked(Loader, place="check_entry_shape"):
    """Does not compare shapes with the manifest."""


@bug("validation")
class ArtifactDtypesUnchecked(Loader, place="check_entry_dtype"):
    """Does not compare dtypes with the manifest."""


@bug("validation")
class ArtifactTensorsUnhashed(Loader, place="check_entry_hash"):
    """Does not hash the tensors."""


@bug("dtype")
class ArtifactAnyDtype(Loader, place="check_bfloat16"):
    """Takes any dtype that the manifest lists."""


@bug("validation")
class ArtifactEmbeddingUnchecked(Loader, place="check_embedding"):
    """Takes whatever tensors an embedding's manifest lists."""


@bug("adapter-keys")
class ArtifactExtraLayersIgnored(Loader, place="check_layers"):
    """Reads the layers that it expects, and passes over any others."""

    def mistake(self, right: Any, tensors: Tensors, sizes: Any) -> Any:
        expected = {key for keys in layer_keys(sizes).values() for key in keys}
        return right({key: tensors[key] for key in expected & tensors.keys()}, sizes)


@bug("validation")
class ArtifactTypeUnchecked(Loader, place="load_pair"):
    """Takes each file for what it says it is, not for what was asked for."""

    def mistake(self, right: Any, first: Path, second: Path, sizes: Any, **strengths: float) -> Any:
        files = sorted([first, second], key=lambda file: load_artifact(file, sizes).manifest.artifact_type)
        return right(*files, sizes, **strengths)


@bug("validation")
class PairFingerprintsUnchecked(Loader, place="check_compatible"):
    """Pairs any embedding with any adapter."""


@bug("validation")
class PairIgnoresPhaseFingerprint(Loader, place="check_compatible"):
    """Compares every fingerprint but the phase's."""

    def mistake(self, right: Any, first: Fingerprints, second: Fingerprints, between: str) -> Any:
        return right(first, replace(second, phase=first.phase), between)


@bug("validation")
class PairIgnoresSourceFingerprint(Loader, place="check_compatible"):
    """Compares every fingerprint but the source's."""

    def mistake(self, right: Any, first: Fingerprints, second: Fingerprints, between: str) -> Any:
        return right(first, replace(second, source=first.source), between)


@bug("validation")
class PairIgnoresConfigFingerprint(Loader, place="check_compatible"):
    """Compares every fingerprint but the config's."""

    def mistake(self, right: Any, first: Fingerprints, second: Fingerprints, between: str) -> Any:
        return right(first, replace(second, config=first.config), between)


@bug("lora-scale", "scale")
class PairZeroStrengthIsDefault(Loader, place="load_pair"):
    """Takes a strength of 0 for one that was not given."""

    def mistake(self, right: Any, *files: Any, **strengths: float) -> Any:
        return right(*files, **{key: value or 1.0 for key, value in strengths.items()})


@bug("validation")
class ConditioningVersionUnchecked(Loader, place="check_version"):
    """Reads states of any schema and version."""


@bug("validation")
class ConditioningFilesUnchecked(Loader, place="check_files"):
    """Compares the fingerprints, but not the hashes of the pair's files."""


@bug("validation")
class ConditioningFingerprintsUnchecked(Loader, place="check_fingerprints"):
    """Compares the hashes of the pair's files, but not the fingerprints."""


@bug("validation")
class ConditioningShapeUnchecked(Loader, place="check_shape"):
    """Takes states of any shape."""


@bug("dtype")
class ConditioningAnyDtype(Loader, place="check_float32"):
    """Takes states of any dtype."""


@bug("validation")
class ConditioningInfinityPasses(Loader, place="check_finite"):
    """Looks for NaN, but not for infinities."""

    def mistake(self, right: Any, states: torch.Tensor) -> Any:
        return right(states[~states.isinf()])


@bug("validation")
class ConditioningNanPasses(Loader, place="check_finite"):
    """Looks for infinities, but not for NaN."""

    def mistake(self, right: Any, states: torch.Tensor) -> Any:
        return right(states[~states.isnan()])
