"""Mistakes in loading PEFT and GGUF adapters."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from shardcheck.mutants.bugs.patched_reference import Loader
from shardcheck.mutants.seeding import bug
from shardcheck.reference.adapters.peft_config import PeftConfig, look_up

Tensors = Mapping[str, torch.Tensor]


@bug("lora-scale", "scale")
class RsloraIgnored(Loader, place="PeftConfig.scale_of"):
    """Divides alpha by the rank even under rsLoRA."""

    def mistake(self, right: Any, config: PeftConfig, module: str) -> Any:
        return right(replace(config, use_rslora=False), module)


@bug("lora-scale", "scale")
class ScaleRoundedDown(Loader, place="PeftConfig.scale_of"):
    """Divides alpha by the rank as integers."""

    def mistake(self, right: Any, config: PeftConfig, module: str) -> Any:
        return math.floor(right(config, module))


@bug("lora-scale", "scale")
class ScaleFromDefaultRank(Loader, place="PeftConfig.scale_of"):
    """Scales a module that has a rank of its own by the default rank."""

    def mistake(self, right: Any, config: PeftConfig, module: str) -> Any:
        return right(replace(config, rank_pattern={}), module)


@bug("lora-scale", "scale")
class AlphaKeyFromRankPattern(Loader, place="PeftConfig.alpha_of"):
    """Finds one key in both patterns together, and looks that up in each."""

    def mistake(self, right: Any, config: PeftConfig, module: str) -> Any:
        alphas = config.alpha_pattern or {}
        keys = {key: key for key in [*(config.rank_pattern or ()), *alphas]}
        return alphas.get(look_up(keys, module, ""), config.lora_alpha)


@bug("lora-scale", "scale")
class LastPatternWins(Loader, place="look_up"):
    """Lets a later matching key overrule an earlier one."""

    def mistake(self, right: Any, patterns: Mapping[str, Any], module: str, default: Any) -> Any:
        return right(dict(reversed(list(patterns.items()))), module, default)


@bug("lora-scale", "scale")
class LongestPatternWins(Loader, place="look_up"):
    """Prefers the longest matching key to the first."""

    def mistake(self, right: Any, patterns: Mapping[str, Any], module: str, default: Any) -> Any:
        return right(dict(sorted(patterns.items(), key=lambda item: -len(item[0]))), module, default)


@bug("lora-scale", "scale")
class PatternMatchesInsideAPart(Loader, place="look_up"):
    """Needs no dot before a key, so that layer 1's also matches layer 11."""

    def mistake(self, right: Any, patterns: Mapping[str, Any], module: str, default: Any) -> Any:
        return right({f".*(?:{key})": value for key, value in patterns.items()}, module, default)


@bug("lora-scale", "scale")
class PatternMatchesAPrefix(Loader, place="look_up"):
    """Does not make a key match to the end of the name."""

    def mistake(self, right: Any, patterns: Mapping[str, Any], module: str, default: Any) -> Any:
        return right({f"(?:{key}).*": value for key, value in patterns.items()}, module, default)


@bug("lora-scale", "scale")
class PatternTakenLiterally(Loader, place="look_up"):
    """Compares keys as text, not as regular expressions."""

    def mistake(self, right: Any, patterns: Mapping[str, Any], module: str, default: Any) -> Any:
        return right({re.escape(key): value for key, value in patterns.items()}, module, default)


@bug("adapter-keys")
class PrefixRemovedEverywhere(Loader, place="without_prefix"):
    """Removes `base_model.model.` wherever it occurs in a key."""

    def mistake(self, right: Any, stored: Tensors) -> Any:
        return {key.replace("base_model.model.", ""): tensor for key, tensor in right(stored).items()}


@bug("adapter-keys")
class WeightCutFromNames(Loader, place="module_of"):
    """Removes `.weight` wherever it occurs, which mangles `weighted_avg`."""

    def mistake(self, right: Any, key: str) -> Any:
        name = right(key)
        return name and name.replace(".weight", "")


@bug("adapter-keys")
class SavedTensorsNotLoaded(Loader, place="saved_tensors"):
    """Keeps only the keys that have `lora_` in them."""

    def mistake(self, right: Any, tensors: Tensors) -> Any:
        return {}


@bug("adapter-keys")
class UnselectedPairsLoaded(Loader, place="check_targeted"):
    """Does not hold the keys against `target_modules`."""


@bug("incomplete-accepted")
class MissingModulesUnnoticed(Loader, place="check_complete"):
    """Loads what is there, without asking what the config promises."""


@bug("adapter-keys")
class SavedTensorsUnchecked(Loader, place="check_saved"):
    """Takes any whole tensor for one of the base's."""


@bug("validation")
class RankUnchecked(Loader, place="check_rank"):
    """Does not compare the ranks of A, B and the config."""


@bug("validation")
class BaseSizesUnchecked(Loader, place="check_fit"):
    """Does not compare A and B with the weight that they adapt."""


@bug("dtype")
class IntegerWeightsLoaded(Loader, place="check_float"):
    """Takes a tensor of any dtype for A or B."""


@bug("incomplete-accepted")
class MagnitudesOptional(Loader, place="magnitude_of"):
    """Takes DoRA's magnitudes if they are there, whatever the config says."""

    def mistake(self, right: Any, config: PeftConfig, name: str, found: Any, rows: int) -> Any:
        return found


@bug("lora-scale", "scale")
class GgufZeroAlphaIsZeroScale(Loader, place="scale_of"):
    """Divides an alpha of 0 by the rank like any other."""

    def mistake(self, right: Any, alpha: float, rank: int) -> Any:
        return alpha / rank


@bug("lora-scale", "scale")
class GgufAlphaIsScale(Loader, place="scale_of"):
    """Does not divide GGUF's alpha by the rank."""

    def mistake(self, right: Any, alpha: float, rank: int) -> Any:
        return right(alpha, 1)


@bug("validation")
class GgufMetadataUnchecked(Loader, place="check_metadata"):
    """Takes any GGUF file with pairs in it for a LoRA of this architecture."""


@bug("adapter-keys")
class GgufHalfPairsSkipped(Loader, place="module_names"):
    """Loads the whole pairs of a GGUF file, and passes over its other tensors."""

    def mistake(self, right: Any, tensors: Tensors) -> Any:
        names = [key.removesuffix(".weight.lora_a") for key in tensors]
        return [name for name in names if f"{name}.weight.lora_b" in tensors]
