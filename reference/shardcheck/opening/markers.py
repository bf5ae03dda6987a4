"""Files that a trainer writes last, and without which its own tools do not take a save for finished."""

from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.systems.megatron import COMMON_STATE


def check_finished(checkpoint: Checkpoint) -> None:
    """For the markers that a format's reader has no need of. Raises `Refusal`."""
    source, names = checkpoint.source, checkpoint.source.names
    if checkpoint.format == "dcp" and ("common.pt" in names or COMMON_STATE in checkpoint.extras.entries):
        marker, cause = "metadata.json", "Megatron writes it last, so the save was cut short"
    elif checkpoint.format == "fsdp" and "huggingface" in names and source.matching("model_world_size_.*"):
        marker = "fsdp_config.json"
        cause = "verl writes it last, so the save was cut short. If an early verl wrote none, add one with {}"
    else:
        return
    if (source.root / marker).kind() != "file":
        raise Refusal(f"{source.root / marker}: is missing; {cause}", "missing_file")
