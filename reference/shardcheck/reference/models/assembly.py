"""A model's tensors, put together from the views that ranks hold and cut into those that others want."""

from collections.abc import Mapping

import numpy as np
import torch

from shardcheck.contract.errors import Refusal
from shardcheck.reference.tracing import Trace, as_slices, trace
from shardcheck.tensors import views
from shardcheck.tensors.dtypes import Array
from shardcheck.tensors.views import View


class Assembly:
    def __init__(self) -> None:
        # By a tensor's name, or by a reshaped view that is still coming together.
        self._values: dict[str | View, torch.Tensor] = {}
        # For those that are not yet known to be complete.
        self._filled: dict[str | View, Array] = {}

    def add(self, name: str, view: View, tensor: torch.Tensor) -> None:
        """Enter a tensor that a rank holds."""
        if tuple(tensor.shape) != view.shape:
            raise Refusal(f"{name} is {list(tensor.shape)}, not {list(view.shape)}", "shape_mismatch")
        if isinstance(view, views.Apply):
            tensor, view = tensor - view.constant if view.function == "add" else torch.log(-tensor), view.of
        if isinstance(view, views.Whole):
            self.replace({view.name: tensor.clone(memory_format=torch.contiguous_format)})
            return
        for one in trace(view):
            key = one.origin.name if isinstance(one.origin, views.Whole) else one.origin
            if key not in self._values:
                self._values[key] = torch.zeros(one.origin.shape, dtype=tensor.dtype)
                self._filled[key] = np.zeros(one.origin.shape, bool)
            _copy(_part(tensor, one.at), _taken(self._values[key], one))
            if key in self._filled:
                self._filled[key][as_slices(one.taken)] = True
            if isinstance(key, views.Reshape) and self._filled[key].all():
                self.add(name, key.of, self._values[key].reshape(key.of.shape))

    def whole(self, name: str) -> torch.Tensor:
        if name not in self._values:
            raise Refusal(f"the source has no {name}", "missing_tensor")
        if name in self._filled:
            if not self._filled[name].all():
                raise Refusal(f"the source has only part of {name}", "missing_tensor")
            del self._filled[name]
        return self._values[name]

    def replace(self, tensors: Mapping[str, torch.Tensor]) -> None:
        for name, tensor in tensors.items():
            self._values[name] = tensor
            self._filled.pop(name, None)

    def make(self, view: View) -> torch.Tensor:
        """In the view's dtype."""
        if isinstance(view, views.Apply):
            inner = self.make(view.of)
            return inner + view.constant if view.function == "add" else -torch.exp(inner)
        dtype = getattr(torch, view.dtype)
        if isinstance(view, views.Whole):
            return _shaped(self.whole(view.name), view.shape).to(dtype, copy=True).contiguous()
        made = torch.zeros(view.shape, dtype=dtype)
        for one in trace(view):
            origin = one.origin
            whole = self.whole(origin.name) if isinstance(origin, views.Whole) else self.make(origin.of)
            _copy(_taken(_shaped(whole, origin.shape), one), _part(made, one.at))
        return made


# The tensors are tiny, so torch's time goes by its calls. These leave out a call that would do nothing.
def _part(tensor: torch.Tensor, ranges: tuple[range, ...]) -> torch.Tensor:
    return tensor if tensor.shape == tuple(map(len, ranges)) else tensor[as_slices(ranges)]


def _taken(origin: torch.Tensor, one: Trace) -> torch.Tensor:
    part = _part(origin, one.taken)
    return part if one.axes == tuple(range(len(one.taken))) else part.permute(one.order)


def _shaped(tensor: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    return tensor if tensor.shape == shape else tensor.reshape(shape)


def _copy(piece: torch.Tensor, place: torch.Tensor) -> None:
    place.copy_(_shaped(piece, place.shape))
