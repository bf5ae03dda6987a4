"""Dequantising a whole model."""

import numpy as np
import torch

from shardcheck.models.dequantising import Matrix, dequantised
from shardcheck.models.model import Model
from shardcheck.reference.models.assembly import Assembly
from shardcheck.tensors.arrays import to_numpy
from shardcheck.tensors.companions import Companion


def settle(model: Model, kind: str, assembly: Assembly) -> dict[str, torch.Tensor]:
    def weight(name: str) -> torch.Tensor:
        def stored(part: Companion) -> Matrix | None:
            return Matrix.of(to_numpy(assembly.whole(part.name(name)))) if part.shapes_value else None

        tensor = model.tensors[name]
        values = dequantised(model.schemes[name], tensor.shape, stored)
        return torch.from_numpy(np.ascontiguousarray(values)).to(getattr(torch, tensor.dtype))

    return {name: weight(name) for name in model.schemes}
