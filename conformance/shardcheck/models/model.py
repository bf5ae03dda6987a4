"""A model: a config, and its tensors under the names that Hugging Face gives them on disk."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from shardcheck.contract.errors import Refusal
from shardcheck.models.adapter import Adapter
from shardcheck.models.configs import Config
from shardcheck.models.quantisation import Scheme
from shardcheck.models.roles import Roles
from shardcheck.tensors.boxes import Shape
from shardcheck.tensors.companions import Companion
from shardcheck.tensors.views import View, Whole, names_in


@dataclass(frozen=True, slots=True)
class Tensor:
    shape: Shape
    dtype: str
    # Not a parameter, so FSDP and ZeRO leave it whole.
    buffer: bool = False
    # A parameter that is not trained, so an optimizer has no state for it.
    frozen: bool = False
    # No cast of the model may touch it.
    keeps_dtype: bool = False
    # It multiplies activations, so its made-up values are near 1.
    norm: bool = False
    # Libraries differ on whether to cast it, so its made-up values are such that a cast changes none.
    coarse: bool = False
    # The name of a group that transformers does not load, such as "mtp". An answer has all of it or none.
    optional: str | None = None

    @property
    def is_cast(self) -> bool:
        """Whether every library loads it in the config's dtype."""
        return not (self.keeps_dtype or self.coarse)


def _no_roles() -> Roles:
    raise Refusal("its tensors have no roles")


@dataclass(frozen=True)
class Model:
    config: Config
    # In the order of the state dict.
    tensors: Mapping[str, Tensor]
    # As transformers 5 holds them in memory: experts are stacked, and a tied head is there.
    in_memory: Mapping[str, View]
    # From a name that is not stored to the tensor that it is.
    ties: Mapping[str, str] = field(default_factory=dict)
    # Its tensors by role, for forms with names of their own. Raises `Refusal` if one of them has none.
    roles: Callable[[], Roles] = field(default=_no_roles, compare=False)
    # For another name that transformers would load, such as a legacy one: its name on disk or in memory.
    own_name: Callable[[str], str | None] = field(default=lambda name: None, compare=False)
    # For a stored name that is not the model's: whether transformers is meant to pass over it.
    is_unread: Callable[[str], bool] = field(default=lambda name: False, compare=False)
    # The weights that have companions. One that is itself stored is among its own companions.
    stored_as: Mapping[str, tuple[Companion, ...]] = field(default_factory=dict)
    # Of the weights that are quantised.
    schemes: Mapping[str, Scheme] = field(default_factory=dict)
    adapter: Adapter | None = None

    @property
    def trained(self) -> Mapping[str, View]:
        """The state dict that a trainer saves."""
        return self.adapter.wrapped if self.adapter else self.in_memory

    @property
    def on_disk(self) -> dict[str, View]:
        return {name: Whole(tensor.shape, tensor.dtype, name) for name, tensor in self.tensors.items()}

    def without(self, groups: Collection[str]) -> Self:
        """Without these optional groups of tensors."""
        if not groups:
            return self
        tensors = {name: tensor for name, tensor in self.tensors.items() if tensor.optional not in groups}
        in_memory = {name: view for name, view in self.in_memory.items() if next(names_in(view)) in tensors}
        roles = (lambda: replace(self.roles(), mtp=())) if "mtp" in groups else self.roles
        return replace(self, tensors=tensors, in_memory=in_memory, roles=roles)
