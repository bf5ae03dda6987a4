"""accelerate's `merge-weights`."""

import accelerate
from accelerate.utils import merge_fsdp_weights
from torch.distributed.checkpoint.api import CheckpointException

from shardcheck.contract.errors import refusing
from shardcheck.kit.models import ModelRequest


class MergeWeights:
    version = accelerate.__version__
    reads, writes = "dcp", "hf"
    # It is told nothing of the model, so it cannot know that a tensor is missing.
    grades = ("values", "integrity")

    def convert_model(self, request: ModelRequest) -> None:
        with refusing(CheckpointException):
            merge_fsdp_weights(request.checkpoint, request.output)
