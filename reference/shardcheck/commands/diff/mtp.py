"""Layers for multi-token prediction that only one side holds."""

from collections.abc import Sequence

from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.models.settings.comparison import announces_mtp
from shardcheck.opening.models.configs import ConfigFile
from shardcheck.opening.models.stored import StoredModel


def set_mtp_aside(
    sides: Sequence[StoredModel],
    tensors: Sequence[dict[str, Output]],
    own: Sequence[ConfigFile | None],
    is_declared: bool,
) -> list[str]:
    """Takes them out of `tensors` if the other side may lack them, and gives a phrase for the verdict."""
    for mine, other in ((0, 1), (1, 0)):
        side, config = sides[mine], own[other]
        if not side.holds("mtp") or sides[other].holds("mtp"):
            continue
        if is_declared or (config and not announces_mtp(config.values)):
            for name in side.stored_names("mtp"):
                tensors[mine].pop(name, None)
            return [f"the MTP layers, which only {'AB'[mine]} holds"]
    return []
