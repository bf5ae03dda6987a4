"""Carrying out a plan on payloads in memory."""

from collections.abc import Mapping

import torch

from shardcheck.reference.copies import Copy, TargetPlan, whole_copies
from shardcheck.reference.geometry import Window
from shardcheck.reference.validation import StoredTensor
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.dtypes import BITS


def execute(plan: TargetPlan, payloads: Mapping[str, torch.Tensor]) -> torch.Tensor:
    result = _zeros(plan.target.padded_shape, plan.target.dtype)
    return _fill(result, plan.copies, payloads)


def whole(tensor: StoredTensor, payloads: Mapping[str, torch.Tensor]) -> torch.Tensor:
    return _fill(_zeros(*tensor.info), whole_copies(tensor), payloads)


def _fill(result: torch.Tensor, copies: list[Copy], payloads: Mapping[str, torch.Tensor]) -> torch.Tensor:
    for copy in copies:
        source = copy.source if copy.axes is None else copy.source.along(copy.axes)
        piece = _view(payloads[copy.fragment.fragment_id], source)
        for dtype in copy.casts:
            piece = piece.to(getattr(torch, dtype))
        _bits(_view(result, copy.target)).copy_(_bits(piece))
    return result


def _zeros(shape: Shape, dtype: str) -> torch.Tensor:
    """Zero bytes. Not every dtype has a zero, or a kernel that fills it."""
    return torch.zeros(shape, dtype=getattr(torch, f"int{BITS[dtype]}")).view(getattr(torch, dtype))


def _view(stored: torch.Tensor, window: Window) -> torch.Tensor:
    return stored.as_strided(window.extent, window.strides, window.start)


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """Copying integers cannot alter a NaN, whichever kernel torch picks."""
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
