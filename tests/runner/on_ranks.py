"""A distributed implementation that does what the case's tensor is named for."""

import os
import time

import torch
import torch.distributed as dist

import shardcheck


class AllGather:
    distributed = True

    def reshard(self, request):
        name = request.fragments[0].logical_tensor_id
        with open(os.environ["PID_FILE"], "a") as log:  # noqa: PTH123
            print(name, os.getpid(), file=log)
        (mine,) = (fragment for fragment in request.fragments if fragment.rank == request.rank)
        assert (request.rank, request.world_size) == (dist.get_rank(), dist.get_world_size())
        assert [path.name for path in request.root.glob("*.safetensors")] == [mine.payload_file]
        self.misbehave(name, request.rank)
        pieces = [torch.empty(mine.local_shape) for _ in range(request.world_size)]
        dist.all_gather(pieces, request.load(mine))
        whole = torch.cat(pieces)
        if name == "late_refusal" and request.rank == 2:
            raise shardcheck.Refusal("too late")
        if name == "disagrees":
            return {t.payload_key: whole[t.box.slices] + (request.rank == 1) for t in request.targets}
        return {t.payload_key: whole[t.box.slices] for t in request.targets if t.rank == request.rank}

    def misbehave(self, name, rank):
        if (name, rank) == ("hangs", 1):
            time.sleep(600)
        if (name, rank) == ("dies", 2):
            os._exit(7)
        if name in ("early_refusal", "refusal_and_crash") and rank == 0:
            raise shardcheck.Refusal("no")
        if (name, rank) == ("refusal_and_crash", 1):
            time.sleep(1.5)
            raise KeyError("oops")


class FromStateDicts:
    distributed = True

    def reshard(self, request):
        states = [None] * request.world_size
        dist.all_gather_object(states, request.state_dict(request.rank))
        # Every rank may use a writer at once.
        assert len(list(request.write_ranks().iterdir())) == request.source_layout.world_size
        return request.answer({"w": torch.cat([state["w"] for state in states if state])})
