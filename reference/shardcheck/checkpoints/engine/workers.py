"""Who does a command's work, and who is told how far it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from shardcheck.checkpoints.engine.jobs import Job
from shardcheck.checkpoints.engine.ranks import RankGroup
from shardcheck.checkpoints.engine.streaming import stream
from shardcheck.checkpoints.storage.checksums import Hash
from shardcheck.checkpoints.tensors.outputs import Output

# Takes a stage's name and its bytes, if any. Gives a function that any thread may tell of bytes done.
Progress: TypeAlias = Callable[[str, int | None], Callable[[int], None]]


@dataclass(frozen=True)
class Workers:
    ranks: RankGroup = RankGroup()  # noqa: RUF009
    progress: Progress = lambda stage, total: lambda count: None

    def deal(self, outputs: Sequence[Output]) -> list[int]:
        return self.ranks.deal([Job(output).nbytes for output in outputs])

    def sha256(self, stage: str, outputs: Sequence[Output]) -> list[str]:
        """Of each output's elements. The ranks share them out as `deal` says, and all get every answer."""
        if not outputs:
            return []
        mine = [index for index, rank in enumerate(self.deal(outputs)) if rank == self.ranks.rank]

        def hash_mine() -> dict[int, str]:
            hashes = {index: Hash("sha256") for index in mine}
            jobs = [Job(outputs[index], each) for index, each in hashes.items()]
            stream(([job] for job in jobs), self.progress(stage, sum(job.nbytes for job in jobs)))
            return {index: each.value for index, each in hashes.items()}

        found = {index: value for share in self.ranks.each(hash_mine) for index, value in share.items()}
        return [found[index] for index in range(len(outputs))]
