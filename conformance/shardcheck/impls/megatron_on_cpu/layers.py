"""Stand-ins for TransformerEngine's layers, made of Megatron's local ones. They only hold parameters.

Megatron's own spec decides where each goes. Their parameters' names are from TransformerEngine's source.
"""

from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.models.backends import LocalSpecProvider
from megatron.core.tensor_parallel import ColumnParallelLinear, set_tensor_model_parallel_attributes
from megatron.core.transformer.dot_product_attention import DotProductAttention
from megatron.core.transformer.mlp import MLPSubmodules
from megatron.core.transformer.moe.experts import TEGroupedMLP
from megatron.core.transformer.utils import make_sharded_tensors_for_checkpoint
from torch import nn


class Norm(nn.RMSNorm):
    def __init__(self, config: Any, hidden_size: int, eps: float = 1e-5) -> None:
        super().__init__(hidden_size, eps, dtype=config.params_dtype)


class Duplicated(nn.Linear):
    def __init__(self, inputs: int, outputs: int, *, config: Any, bias: bool, **ignored: Any) -> None:
        super().__init__(inputs, outputs, bias, dtype=config.params_dtype)


class NormAndColumn(ColumnParallelLinear):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int, *, config: Any, **options: Any) -> None:
        super().__init__(inputs, outputs, config=config, **options)
        self.layer_norm_weight = nn.Parameter(torch.ones(inputs, dtype=config.params_dtype))


class Attention(DotProductAttention):  # type: ignore[misc]
    """Megatron's own refuses the head sizes that MLA gives it, though it can do without them."""

    def __init__(self, k_channels: int = 0, v_channels: int = 0, **options: Any) -> None:
        super().__init__(**options)


class GroupedColumn(nn.Module):
    axis = 0

    def __init__(self, count: int, inputs: int, outputs: int, *, config: Any, bias: bool, **_: Any) -> None:
        super().__init__()
        shape = [outputs, inputs]
        shape[self.axis] //= config.expert_tensor_parallel_size
        self._count, self._kinds = count, {"weight": shape, **({"bias": shape[:1]} if bias else {})}
        for number in range(count):
            for kind, size in self._kinds.items():
                setattr(self, f"{kind}{number}", nn.Parameter(torch.ones(size, dtype=config.params_dtype)))
        # TransformerEngine marks them so even if expert TP is 1.
        for parameter in self.parameters():
            set_tensor_model_parallel_attributes(parameter, True, self.axis, 1)

    def sharded_state_dict(self, prefix: str, sharded_offsets: Any, metadata: Any) -> dict[str, Any]:
        ep, described = parallel_state.get_expert_model_parallel_group(), dict[str, Any]()
        for number in range(self._count):
            place = len(sharded_offsets), ep.rank() * self._count + number, ep.size() * self._count
            own = {kind: getattr(self, f"{kind}{number}") for kind in self._kinds}
            pieces = make_sharded_tensors_for_checkpoint(
                own,
                prefix,
                {"weight": self.axis} if self.axis else dict.fromkeys(own, 0),
                (*sharded_offsets, place),
                tp_group=parallel_state.get_expert_tensor_parallel_group(),
                dp_cp_group=parallel_state.get_expert_data_parallel_group(),
            )
            described |= {f"{name}{number}": piece for name, piece in pieces.items()}
        return described


class GroupedRow(GroupedColumn):
    axis = 1


class Provider(LocalSpecProvider):  # type: ignore[misc]
    def linear(self) -> type:
        return Duplicated

    def fuse_layernorm_and_linear(self) -> bool:
        return True

    def column_parallel_layer_norm_linear(self) -> type:
        return NormAndColumn

    def layer_norm(self, rms_norm: bool = False, for_qk: bool = False) -> type:
        return Norm

    def core_attention(self) -> type:
        return Attention

    def grouped_mlp_modules(self, is_grouped: bool, is_legacy: bool) -> Any:
        if not is_grouped:
            return super().grouped_mlp_modules(False, False)
        return TEGroupedMLP, MLPSubmodules(linear_fc1=GroupedColumn, linear_fc2=GroupedRow)
