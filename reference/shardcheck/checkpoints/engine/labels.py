"""Roles, components and ties, carried from a checkpoint's tensors to those made of them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from shardcheck.checkpoints.engine.arrangement import Arrangement
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.layouts.fragments import Fragment


def labels_of(name: str, origins: Sequence[Fragment]) -> dict[str, Any]:
    """The fragment fields on which all its sources agree."""
    labels: dict[str, Any] = {}
    for key in ("role", "component_id"):
        if len(values := {getattr(origin, key) for origin in origins}) == 1:
            labels[key] = values.pop()
    if [origin.logical_tensor_id for origin in origins] == [name]:
        labels["fqn"] = origins[0].fqn
        labels["evidence_refs"] = origins[0].evidence_refs
    return labels


def ties_of(arrangement: Arrangement, transformed: bool, workers: Workers) -> dict[str, dict[str, Any]]:
    """The tie fields of each tensor that has any. After statements, a tie holds only if the bytes do."""
    sources = {name: origins[0] for name, origins in arrangement.origins.items() if len(origins) == 1}
    tied = [name for name, origin in sources.items() if origin.tie_group_id is not None]
    hashes = workers.sha256("Checking ties", arrangement.wholes(tied)) if transformed else [""] * len(tied)
    groups: dict[object, list[str]] = defaultdict(list)
    for name, sha256 in zip(tied, hashes, strict=True):
        groups[sources[name].tie_group_id, arrangement.tensors[name], sha256].append(name)
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    taken = set()
    for names in (names for names in groups.values() if len(names) > 1):
        # Tied tensors that were each split in two make two groups.
        group = sources[names[0]].tie_group_id
        group = f"{group}/{names[0]}" if group in taken else group
        taken.add(group)
        for name in names:
            fields[name]["tie_group_id"] = group
    for name, origin in sources.items():
        if origin.shared_storage_id is not None and not transformed:
            fields[name]["shared_storage_id"] = origin.shared_storage_id
    return dict(fields)
