"""What a reshard is to write, whatever the format: the layout and statements, planned and put in order."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardcheck.checkpoints.engine.conversion import converted, degrees_used
from shardcheck.checkpoints.engine.degrees import LayoutDegrees
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output, joined, move_of, plain_boxes
from shardcheck.contract.errors import InputError
from shardcheck.contract.files import naming
from shardcheck.layouts.companion_placement import place_with_companions, without_companions
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.layouts.fragments import Fragment, Target
from shardcheck.layouts.layout import Layout
from shardcheck.layouts.placement import Piece
from shardcheck.layouts.records import fragments_of, targets_of
from shardcheck.reference.planning import copies_for
from shardcheck.reference.transforms import Planner
from shardcheck.reference.validation import check_fragments, check_unique
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.dtypes import itemsize


class Placed(NamedTuple):
    piece: Piece
    # As our own format stores it, still without labels or digest.
    fragment: Fragment
    output: Output


@dataclass(frozen=True)
class Arrangement:
    tensors: dict[str, TensorInfo]
    # In the order in which files hold them. A group is pieces of one tensor, each on another rank.
    groups: list[list[Placed]]
    # For each tensor, a fragment of each source tensor that it draws on.
    origins: dict[str, list[Fragment]]
    # The TP degrees that the fused macros used.
    degrees: Sequence[dict[str, Any]] = ()

    def wholes(self, names: Sequence[str]) -> list[Output]:
        boxes: dict[str, list[Output]] = {name: [] for name in names}
        for group in self.groups:
            for piece, fragment, output in group:
                if piece.tensor in boxes and not fragment.replica.member_index:
                    boxes[piece.tensor] += plain_boxes(output)
        return [joined(name, self.tensors[name], boxes[name]) for name in names]


def arrange(
    checkpoint: Checkpoint,
    layout: Layout,
    statements: Sequence[str],
    reverse: bool,
    companions: Sequence[CompanionRule] = (),
    keep: Callable[[str], bool] = bool,
) -> Arrangement:
    tensors, conversion = checkpoint.infos, None
    if statements or companions:
        degrees = LayoutDegrees(layout)
        conversion = converted(checkpoint, statements, reverse, companions, degrees)
        degrees.check_even(tensors := conversion.outputs)
    attached = conversion.attached if conversion else {}
    tensors = {name: info for name, info in tensors.items() if keep(name)}
    if not tensors:
        raise InputError(f"{checkpoint.source.path}: no tensor is left to write")
    for message in layout.warnings(without_companions(tensors, attached)):
        warnings.warn(message, stacklevel=1)
    pieces = place_with_companions(layout, tensors, attached)
    fragments = fragments_of(pieces, tensors)
    _check_complete(layout, tensors, fragments)
    targets = targets_of(pieces, tensors)
    outputs, origins = _planned(checkpoint, conversion, targets)
    placed = list(map(Placed, pieces, fragments, outputs))
    used = degrees_used(conversion) if conversion else []
    return Arrangement(tensors, _grouped(placed, tensors), origins, used)


def _check_complete(layout: Layout, tensors: Mapping[str, TensorInfo], fragments: list[Fragment]) -> None:
    """A layout can ask for less than everything, but a checkpoint must hold it all."""
    # Plain cuts tile a tensor by themselves.
    if layout.box or layout.flat or any(rule.on for rule in layout.shard):
        with naming(layout.origin):
            check_fragments(fragments)
    held = {fragment.logical_tensor_id for fragment in fragments}
    for name in tensors:
        if name not in held:
            hint = "to drop it, use the statement `NAME -> _`"
            raise InputError(f"{layout.origin}: no rank holds {name!r}; {hint}")


def _grouped(placed: list[Placed], tensors: Mapping[str, TensorInfo]) -> list[list[Placed]]:
    """Widest dtype first keeps every tensor aligned, and the members of a flat buffer stay together."""
    numbers = {name: number for number, name in enumerate(tensors)}
    seen: Counter[tuple[str, int]] = Counter()
    groups: dict[tuple[int, str, int, int], list[Placed]] = {}
    for each in placed:
        name, rank = each.piece.tensor, each.piece.rank
        seen[name, rank] += 1
        key = (-itemsize(tensors[name].dtype), each.piece.buffer or "", numbers[name], seen[name, rank])
        groups.setdefault(key, []).append(each)
    return [groups[key] for key in sorted(groups)]


def _planned(
    checkpoint: Checkpoint, conversion: Planner | None, targets: list[Target]
) -> tuple[list[Output], dict[str, list[Fragment]]]:
    """Each target's output, and each tensor's origins."""
    if not conversion:
        check_unique("target payload_key", (target.payload_key for target in targets))
    outputs = [Output(target, []) for target in targets]
    found: dict[str, dict[str, Fragment]] = {target.logical_tensor_id: {} for target in targets}
    for number, copy in copies_for(conversion, checkpoint.tensors, targets):
        target, moves = outputs[number]
        moves.append(move_of(copy, checkpoint.payloads[copy.fragment.fragment_id]))
        found[target.logical_tensor_id].setdefault(copy.fragment.logical_tensor_id, copy.fragment)
    # A tensor without elements has no copies.
    for name, sources in found.items():
        if not sources and name in checkpoint.tensors:
            sources[name] = checkpoint.tensors[name].fragments[0]
    return outputs, {name: list(sources.values()) for name, sources in found.items()}
