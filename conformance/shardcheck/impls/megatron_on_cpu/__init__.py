"""What lets megatron-core build a whole model with no GPU and no TransformerEngine."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any
from unittest.mock import Mock, patch

import torch.distributed as dist
from megatron.core import parallel_state

from shardcheck.forms.description import Settings
from shardcheck.impls.megatron_on_cpu import layers

_REPLACEMENTS: dict[str, Any] = {
    "torch.cuda.current_device": lambda: "cpu",
    "torch.cuda.synchronize": lambda: None,
    "torch.cuda.Stream": Mock,
    "torch.Tensor.cuda": lambda tensor, *where, **how: tensor,
    "megatron.core.tensor_parallel.random.CudaRNGStatesTracker.fork": lambda *name: nullcontext(),
    "megatron.core.models.gpt.gpt_layer_specs.TESpecProvider": layers.Provider,
    "megatron.core.models.gpt.gpt_layer_specs.TENorm": layers.Norm,
    "megatron.core.transformer.multi_latent_attention.TELinear": layers.Duplicated,
}


@contextmanager
def stand_ins() -> Iterator[None]:
    with ExitStack() as patches:
        for name, replacement in _REPLACEMENTS.items():
            patches.enter_context(patch(name, replacement, create=True))
        yield


@contextmanager
def model_parallel(settings: Settings) -> Iterator[None]:
    """Megatron's groups for a form's settings, over the ranks of the default group."""
    with patch.object(parallel_state, "create_group", lambda ranks, **_: _group(dist.group.WORLD, *ranks)):
        parallel_state.initialize_model_parallel(
            settings["tp"],
            settings["pp"],
            settings["vpp"] if settings["vpp"] > 1 else None,
            expert_model_parallel_size=settings["ep"],
            expert_tensor_parallel_size=settings["etp"],
            create_gloo_process_groups=False,
        )
    try:
        yield
    finally:
        parallel_state.destroy_model_parallel()


@cache
def _group(world: object, *ranks: int) -> object:
    """Megatron makes dozens of groups, most of them alike, and gloo takes long to connect each."""
    return dist.new_group([*ranks])


def by_chunk(chunks: list[Any]) -> dict[str, Any]:
    """A rank's tensors, named as the forms name them."""
    return {
        f"model{number}." * (len(chunks) > 1) + name: tensor
        for number, chunk in enumerate(chunks)
        for name, tensor in chunk.state_dict().items()
        if "_extra_state" not in name
    }
