"""The judge adds these rules to the engine in `shardcheck.compare`, since it knows a case's fragments."""

from collections.abc import Mapping, Sequence

from shardcheck.compare.causes import Finding
from shardcheck.compare.engine import Rule, explain
from shardcheck.compare.tensor import InMemory
from shardcheck.judge.diagnosis import casts, movement, offsets, operations, values
from shardcheck.judge.diagnosis.evidence import of_values
from shardcheck.judge.diagnosis.scene import Piece, Scene

OWN_RULES: dict[str, tuple[Rule[Piece], ...]] = {
    "load_adapter": (operations.adapter_scale,),
    "merge_adapter": (values.faulty_merge,),
    "blocks": (operations.unmasked_tail,),
}
# One small tensor can look like these by chance, so every wrong tensor must.
_EASILY_CHANCE = {"shifted", "special_values"}
# Token blocks repeat one another and hold zeros by design, so there these mean nothing.
_OF_TARGETS = {"other_tensor", "unwritten", "replicas_joined"}
_TENSORS_STUDIED = 12


def diagnose(scene: Scene, pieces: Mapping[str, Piece], wrong: Sequence[str]) -> tuple[str, Finding] | None:
    """A cause and the tensor that shows it, unless the wrong tensors point different ways."""
    a, b = ({n: InMemory(t) for n, t in side.items()} for side in (scene.case.tensors, scene.answer))
    missing, extra = ([name for name in wrong if name not in side] for side in (b, a))
    # Where tensors are missing or extra, the others may only be under the wrong names.
    studied = {} if missing or extra else dict([*pieces.items()][:_TENSORS_STUDIED])
    first: list[Rule[Piece]] = [
        movement.leaked_padding,
        of_values(values.dirty_padding, *OWN_RULES.get(scene.case.operation, ())),
        values.lost_padding,
        values.one_shard,
        values.uncast,
        casts.mislabelled,
        of_values(casts.faulty_cast, movement.rearranged, casts.confused_kinds, offsets.lost_offset),
        of_values(movement.shifted, movement.scaled, movement.foreign, movement.ahead_of_padding),
    ]
    last: list[Rule[Piece]] = [of_values(values.partly_unwritten)] * scene.only_moves
    idle = {"", *(() if scene.targets else _OF_TARGETS)}
    findings = explain(a, b, missing, extra, studied, first, last)
    findings = {name: finding for name, finding in findings.items() if finding.cause not in idle}
    if not all(piece.is_only_cast for piece in pieces.values()):
        casts_alone = {name for name, piece in studied.items() if piece.is_only_cast}
        studied = {name: piece for name, piece in studied.items() if name not in casts_alone}
        findings = {name: finding for name, finding in findings.items() if name not in casts_alone}
    causes = {finding.cause for finding in findings.values()}
    if len(causes) != 1 or (len(findings) < len(studied) and causes & _EASILY_CHANCE):
        return None
    return next((name, findings[name]) for name in wrong if name in findings)
