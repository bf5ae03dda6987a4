"""A model's tensors, put together from the views that ranks hold and cut into those that others want."""

from collections.abc import Mapping

import torch

from shardcheck.contract.errors import Refusal
from shardcheck.reference.tracing import as_slices, trace
from shardcheck.tensors import views
from shardcheck.tensors.views import View


class Assembly:
    def __init__(self) -> None:
        # By a tensor's name, or by a reshaped view that is still coming together.
        self._values: dict[str | View, torch.Tensor] = {}
        self._filled: dict[str | View, torch.Tensor] = {}

    def add(self, name: str, view: View, tensor: torch.Tensor) -> None:
        """Enter a tensor that a rank holds."""
        if tuple(tensor.shape) != view.shape:
            raise Refusal(f"{name} is {list(tensor.shape)}, not {list(view.shape)}", "shape_mismatch")
        if isinstance(view, views.Apply):
            tensor, view = tensor - view.constant if view.function == "add" else torch.log(-tensor), view.of
        for one in trace(view):
            key = one.origin.name if isinstance(one.origin, views.Whole) else one.origin
            if key not in self._values:
                self._values[key] = torch.zeros(one.origin.shape, dtype=tensor.dtype)
                self._filled[key] = torch.zeros(one.origin.shape, dtype=torch.bool)
            place = self._values[key][as_slices(one.taken)].permute(one.order)
            place.copy_(tensor[as_slices(one.at)].reshape(place.shape))
            self._filled[key][as_slices(one.taken)] = True
            if isinstance(key, views.Reshape) and self._filled[key].all():
                self.add(name, key.of, self._values[key].reshape(key.of.shape))

    def whole(self, name: str) -> torch.Tensor:
        if name not in self._values:
            raise Refusal(f"the source has no {name}", "missing_tensor")
        if not self._filled[name].all():
            raise Refusal(f"the source has only part of {name}", "missing_tensor")
        return self._values[name]

    def replace(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self._values.update(tensors.items())
        self._filled.update(dict.fromkeys(tensors, torch.tensor(True)).items())

    def make(self, view: View) -> torch.Tensor:
        """In the view's dtype."""
        if isinstance(view, views.Apply):
            inner = self.make(view.of)
            return inner + view.constant if view.function == "add" else -torch.exp(inner)
        made = torch.zeros(view.shape, dtype=getattr(torch, view.dtype))
        for one in trace(view):
            origin = one.origin
            whole = self.whole(origin.name) if isinstance(origin, views.Whole) else self.make(origin.of)
            place = made[as_slices(one.at)]
            piece = whole.reshape(origin.shape)[as_slices(one.taken)].permute(one.order)
            place.copy_(piece.reshape(place.shape))
        return made
