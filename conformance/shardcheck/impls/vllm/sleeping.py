"""The sleep and wake of vLLM's GPU worker, with a stand-in for the allocator that frees the memory."""

from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from shardcheck.impls.vllm.playing import Rank

# At level 1 the weights are only moved aside. Trainers use 2, since they are about to send new ones.
_DISCARDING = 2


def sleep_and_wake(rank: Rank) -> None:
    from vllm.v1.worker.gpu_worker import Worker

    def discard(level: int) -> None:
        for tensor in (*rank.model.parameters(), *rank.model.buffers()):
            tensor.data.fill_(torch.nan if tensor.is_floating_point() else 1)

    worker: Any = Worker.__new__(Worker)
    worker.vllm_config, worker.model_config = rank.config, rank.config.model_config
    worker.model_runner = SimpleNamespace(model=rank.model, get_draft_model=lambda: None)
    worker._sleep_mode_backend = SimpleNamespace(suspend=discard, resume=lambda tags: None)
    worker._sleep_saved_draft_buffers = {}
    with mock.patch.multiple(torch.accelerator, synchronize=lambda *_: None, get_memory_info=lambda: (0, 0)):
        worker.sleep(_DISCARDING)
        worker.wake_up()
