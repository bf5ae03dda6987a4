"""A checkpoint whose metadata has passed the reference's validation."""

from dataclasses import dataclass

from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Extras, Payload
from shardcheck.checkpoints.tensors.outputs import Output, box_target, output_of
from shardcheck.reference.copies import TargetPlan, whole_copies
from shardcheck.reference.validation import StoredTensor
from shardcheck.tensors.boxes import TensorInfo


@dataclass(frozen=True)
class Checkpoint:
    source: SourceFolder
    format: str
    tensors: dict[str, StoredTensor]
    # By fragment_id.
    payloads: dict[str, Payload]
    extras: Extras

    @property
    def infos(self) -> dict[str, TensorInfo]:
        return {name: tensor.info for name, tensor in self.tensors.items()}

    def whole(self, name: str) -> Output:
        tensor = self.tensors[name]
        return output_of(TargetPlan(box_target(name, tensor.info), whole_copies(tensor)), self.payloads)
