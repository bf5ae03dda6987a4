"""A checkpoint whose metadata has passed the reference's validation."""

from dataclasses import dataclass

from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Extras, Payload
from shardcheck.checkpoints.tensors.outputs import Output, box_target, move_of
from shardcheck.checkpoints.tensors.windows import box_window
from shardcheck.contract.boxes import TensorInfo
from shardcheck.reference.planning import Copy
from shardcheck.reference.validation import StoredTensor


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
        copies = (
            Copy(fragment, block.window(block.box), box_window(block.box, tensor.info.shape))
            for fragment, block in tensor.blocks
        )
        moves = [move_of(copy, self.payloads[copy.fragment.fragment_id]) for copy in copies]
        return Output(box_target(name, tensor.info), moves)
