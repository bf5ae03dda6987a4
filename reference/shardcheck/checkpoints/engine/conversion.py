"""Statements and companions, applied to a real checkpoint."""

import warnings
from collections.abc import Sequence
from typing import Any

from shardcheck.checkpoints.engine.degrees import stored_degrees
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.reference.planning import source_table
from shardcheck.reference.transforms.composing import Cuts
from shardcheck.reference.transforms.planner import Conversion


def converted(
    checkpoint: Checkpoint,
    statements: Sequence[str],
    reverse: bool,
    companions: Sequence[CompanionRule],
    target_degrees: Cuts,
) -> Conversion:
    """Warns of what does nothing. Raises `Refusal`."""
    sources, degrees = source_table(checkpoint.tensors), stored_degrees(checkpoint.tensors)
    conversion = Conversion(statements, sources, reverse, degrees, target_degrees, companions)
    conversion.check_state_degrees()
    for message in conversion.idle_removals():
        warnings.warn(message, stacklevel=1)
    for rule in companions:
        if not any(rule.key(name) in sources for name in sources):
            warnings.warn(f"companions: no tensor {rule.of!r} has a {rule.name!r}", stacklevel=1)
    return conversion


def degrees_used(conversion: Conversion) -> list[dict[str, Any]]:
    """As common.schema.json describes them."""
    statements = conversion.program.statements
    return [
        {
            "statement": statements[index].where,
            "macro": statements[index].macro,
            "source": source,
            "target": target,
        }
        for index, source, target in conversion.degrees
    ]
