"""transformers' own logits, in float32 with eager attention, for a config and weights that we give it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from transformers.initialization import no_init_weights

from shardcheck.contract.errors import Refusal
from shardcheck.logits.probe import Changes, with_changes
from shardcheck.models.configs import Config
from shardcheck.models.from_transformers import library
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.views import View


@dataclass(frozen=True)
class Reference:
    """Each method raises `Refusal` for whatever transformers raises."""

    config: Config
    # The state dict, as views of the tensors on disk.
    in_memory: Mapping[str, View]

    def changed(self, changes: Changes) -> Self:
        return replace(self, config=with_changes(self.config, changes)) if changes else self

    @cached_property
    def module(self) -> Any:
        parsed = library._parsed(self.config)
        with library.asking("build it"), no_init_weights():
            module = library.class_of(self.config)._from_config(
                parsed, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
            )
        for name, tensor in module.state_dict().items():
            if name not in self.in_memory or tuple(tensor.shape) != self.in_memory[name].shape:
                raise Refusal(f"transformers needs {name} of shape {list(tensor.shape)}, which is not there")
        return module.eval()

    @cached_property
    def tensors(self) -> dict[str, torch.Tensor]:
        return dict(self.module.state_dict(keep_vars=True))

    def load(self, values: Mapping[str, Array]) -> None:
        evaluate = Evaluator(values)
        for name, tensor in self.tensors.items():
            tensor.detach().numpy()[...] = evaluate(self.in_memory[name])

    def forward(self, token_ids: Array) -> torch.Tensor:
        """With the weights that were loaded last."""
        with library.asking("run it on token ids alone"):
            ids = torch.from_numpy(token_ids.astype(np.int64))
            result = self.module(input_ids=ids, use_cache=False)
        logits = getattr(result, "logits", None)
        if not isinstance(logits, torch.Tensor) or logits.shape[:-1] != ids.shape:
            raise Refusal(f"{type(self.module).__name__} does not give logits for each token")
        return logits

    def logits(self, values: Mapping[str, Array], token_ids: Array) -> Array:
        self.load(values)
        with torch.no_grad():
            return np.array(self.forward(token_ids).numpy(), np.float32)
