"""Mistakes in merging an adapter, and in converting one to GGUF."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from shardcheck.mutants.bugs.patched_reference import Converter, Merger
from shardcheck.mutants.seeding import bug
from shardcheck.reference.adapters import LoraModule, PeftAdapter
from shardcheck.reference.adapters.peft_config import PeftConfig

Tensors = Mapping[str, torch.Tensor]


@bug("adapter-keys", "not_merged")
class MergedEqualsBase(Merger, place="merge_weight"):
    """Merges into a copy that it then throws away."""

    def mistake(self, right: Any, weight: torch.Tensor, module: LoraModule, transposed: bool) -> Any:
        return weight


@bug("lora-scale", "scale")
class MergeWithoutScale(Merger, place="merge_weight"):
    """Adds B A as it is."""

    def mistake(self, right: Any, weight: torch.Tensor, module: LoraModule, transposed: bool) -> Any:
        return right(weight, replace(module, scale=1), transposed)


@bug("lora-scale", "scale")
class MergeIgnoresRslora(Merger, place="PeftConfig.scale_of"):
    """Merges an rsLoRA adapter with alpha / r."""

    def mistake(self, right: Any, config: PeftConfig, module: str) -> Any:
        return right(replace(config, use_rslora=False), module)


@bug("lora-scale", "scale")
class MergeIgnoresAlphaPattern(Merger, place="PeftConfig.scale_of"):
    """Merges every module with the default alpha."""

    def mistake(self, right: Any, config: PeftConfig, module: str) -> Any:
        return right(replace(config, alpha_pattern={}), module)


@bug("axis-order", "permuted")
class MergeTransposesByShape(Merger, place="merge_weight"):
    """Transposes the delta only if it does not fit as it is."""

    def mistake(self, right: Any, weight: torch.Tensor, module: LoraModule, transposed: bool) -> Any:
        return right(weight, module, len(weight) != len(module.b))


@bug("axis-order", "permuted")
class MergeTrustsFanInFanOut(Merger, place="is_transposed"):
    """Lets the config's one flag decide for linear and Conv1D modules alike."""

    def mistake(self, right: Any, adapter: PeftAdapter, kind: str) -> Any:
        return kind == "embedding" or adapter.config.fan_in_fan_out


@bug("dtype", "dtype_changed")
class MergeInAdapterPrecision(Merger, place="merge_weight"):
    """Adds the delta in the adapter's dtype, and converts back."""

    def mistake(self, right: Any, weight: torch.Tensor, module: LoraModule, transposed: bool) -> Any:
        return right(weight.to(module.a.dtype), module, transposed).to(weight.dtype)


@bug("dtype", "dtype_changed", "cast_skipped")
class MergeLeavesFloat32(Merger, place="merge_weight"):
    """Does not convert a merged weight back to the base's dtype."""

    def mistake(self, right: Any, weight: torch.Tensor, module: LoraModule, transposed: bool) -> Any:
        return right(weight.float(), module, transposed)


@bug("adapter-keys", "scale")
class DoraMergedAsLora(Merger, place="rescale"):
    """Leaves the magnitudes out."""

    def mistake(self, right: Any, rows: torch.Tensor, magnitude: torch.Tensor) -> Any:
        return rows


@bug("axis-order", "scale")
class DoraNormsOverColumns(Merger, place="rescale"):
    """Normalises each input's column, not each output's row."""

    def mistake(self, right: Any, rows: torch.Tensor, magnitude: torch.Tensor) -> Any:
        return magnitude[:, None] * rows / rows.norm(dim=0)


@bug("adapter-keys", "not_merged")
class SavedModulesNotMerged(Merger, place="replaced"):
    """Keeps the base's tensors where the adapter has its own."""

    def mistake(self, right: Any, base: Tensors, adapter: PeftAdapter, ties: Any) -> Any:
        return dict(base)


@bug("ties", "other_tensor")
class SavedHeadOverwritesEmbedding(Merger, place="replaced"):
    """Copies a saved head into the weight that the embedding shares."""

    def mistake(self, right: Any, base: Tensors, adapter: PeftAdapter, ties: Any) -> Any:
        return right(base, replace(adapter, config=replace(adapter.config, modules_to_save=None)), ties)


@bug("ties", "other_tensor")
class TiedWeightMergedInPlace(Merger, place="merge_peft"):
    """Adds a head's delta to the weight that the embedding shares."""

    def mistake(self, right: Any, base: Tensors, adapter: PeftAdapter, kinds: Any, ties: Any) -> Any:
        merged = right(base, adapter, kinds=kinds, ties=ties)
        for group in ties:
            adapted = [name for name in group if name.removesuffix(".weight") in adapter.modules]
            deltas = sum(merged[name] - base[name] for name in adapted)
            merged |= {name: base[name] + deltas for name in group if adapted}
        return merged


@bug("axis-order", "reordered")
class RotaryRowsKept(Converter, place="interleave"):
    """Writes the rows of q and k in Hugging Face's order."""

    def mistake(self, right: Any, b: torch.Tensor, heads: int) -> Any:
        return b


@bug("axis-order", "reordered")
class RotaryRowsInverted(Converter, place="interleave"):
    """Applies the permutation that leads from GGUF to Hugging Face."""

    def mistake(self, right: Any, b: torch.Tensor, heads: int) -> Any:
        return b.reshape(heads, -1, 2, b.shape[1]).transpose(1, 2).reshape(b.shape) if heads else b


@bug("axis-order", "reordered")
class KeyRowsByQueryHeads(Converter, place="find_module"):
    """Permutes k as if it had as many heads as q."""

    def mistake(self, right: Any, base: Any, name: str) -> Any:
        module = right(base, name)
        return module._replace(rotary_heads=base.num_attention_heads if module.rotary_heads else 0)


@bug("lora-scale", "scale")
class ConvertIgnoresRslora(Converter, place="PeftConfig.scale_of"):
    """Copies alpha from an rsLoRA config."""

    def mistake(self, right: Any, config: PeftConfig, module: str) -> Any:
        return right(replace(config, use_rslora=False), module)


@bug("lora-scale", "scale")
class OneAlphaForAllModules(Converter, place="fold_scale"):
    """Writes one alpha, and never folds a scale into B."""

    def mistake(self, right: Any, module: LoraModule, alpha: float) -> Any:
        return module.b


@bug("lora-scale", "scale")
class ZeroAlphaCopied(Converter, place="fold_scale"):
    """Does not know that GGUF reads an alpha of 0 as a scale of 1."""

    def mistake(self, right: Any, module: LoraModule, alpha: float) -> Any:
        return right(module, alpha) if alpha else module.b


@bug("adapter-keys")
class ConvertDropsMagnitudes(Converter, place="check_no_dora"):
    """Converts a DoRA adapter as if it were plain."""


@bug("adapter-keys")
class ConvertDropsSavedTensors(Converter, place="check_nothing_saved"):
    """Leaves out the saved norms and heads that GGUF cannot hold."""


@bug("ties")
class ConvertAdaptsATiedHead(Converter, place="outer_modules"):
    """Writes a pair for a head that the base's GGUF does not have."""

    def mistake(self, right: Any, base: Any) -> Any:
        return right(replace(base, tie_word_embeddings=False))
