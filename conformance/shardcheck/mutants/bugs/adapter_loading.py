"""Mistakes in loading PEFT and GGUF adapters."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from shardcheck.mutants.bugs.adapter_base import Loader
from shardcheck.mutants.seeding import bug
from shardcheck.reference.adapters.peft_config import PeftConfig, look_up

Tensors = Mapping[str, torch.Tensor]


@bug("lora-scale", "scale")
class RsloraIgnored(Loader):
    """Divides alpha by the rank even under rsLoRA."""

    place = "PeftConfig.scale_of"

    @staticmethod
    def mistake(right: Any, config: PeftConfig, module: str) -> Any:
        return right(replace(config, use_rslora=False), module)


@bug("lora-scale", "scale")
class ScaleRoundedDown(Loader):
    """Divides alpha by the rank as integers."""

    place = "PeftConfig.scale_of"

    @staticmethod
    def mistake(right: Any, config: PeftConfig, module: str) -> Any:
        return math.floor(right(config, module))


@bug("lora-scale", "scale")
class ScaleFromDefaultRank(Loader):
    """Scales a module that has a rank of its own by the default rank."""

    place = "PeftConfig.scale_of"

    @staticmethod
    def mistake(right: Any, config: PeftConfig, module: str) -> Any:
        return right(replace(config, rank_pattern={}), module)


@bug("lora-scale", "scale")
class AlphaKeyFromRankPattern(Loader):
    """Finds one key in both patterns together, and looks that up in each."""

    place = "PeftConfig.alpha_of"

    @staticmethod
    def mistake(right: Any, config: PeftConfig, module: str) -> Any:
        alphas = config.alpha_pattern or {}
        keys = {key: key for key in [*(config.rank_pattern or ()), *alphas]}
        return alphas.get(look_up(keys, module, ""), config.lora_alpha)


@bug("lora-scale", "scale")
class LastPatternWins(Loader):
    """Lets a later matching key overrule an earlier one."""

    place = "look_up"

    @staticmethod
    def mistake(right: Any, patterns: Mapping[str, Any], module: str, default: Any) -> Any:
        return right(dict(reversed(list(patterns.items()))), module, default)


@bug("lora-scale", "scale")
class LongestPatternWins(Loader):
    """Prefers the longest matching key to the first."""

    place = "look_up"

    @staticmethod
    def mistake(right: Any, patterns: Mapping[str, Any], module: str, default: Any) -> Any:
        return right(dict(sorted(patterns.items(), key=lambda item: -len(item[0]))), module, default)


@bug("lora-scale", "scale")
class PatternMatchesInsideAPart(Loader):
    """Needs no dot before a key, so that layer 1's also matches layer 11."""

    place = "look_up"

    @staticmethod
    def mistake(right: Any, patterns: Mapping[str, Any], module: str, default: Any) -> Any:
        return right({f".*(?:{key})": value for key, value in patterns.items()}, module, default)


@bug("lora-scale", "scale")
class PatternMatchesAPrefix(Loader):
    """Does not make a key match to the end of the name."""

    place = "look_up"

    @staticmethod
    def mistake(right: Any, patterns: Mapping[str, Any], module: str, default: Any) -> Any:
        return right({f"(?:{key}).*": value for key, value in patterns.items()}, module, default)


@bug("lora-scale", "scale")
class PatternTakenLiterally(Loader):
    """Compares keys as text, not as regular expressions."""

    place = "look_up"

    @staticmethod
    def mistake(right: Any, patterns: Mapping[str, Any], module: str, default: Any) -> Any:
        return right({re.escape(key): value for key, value in patterns.items()}, module, default)


@bug("adapter-keys")
class PrefixRemovedEverywhere(Loader):
    """Removes `base_model.model.` wherever it occurs in a key."""

    place = "without_prefix"

    @staticmethod
    def mistake(right: Any, stored: Tensors) -> Any:
        return {key.replace("base_model.model.", ""): tensor for key, tensor in right(stored).items()}


@bug("adapter-keys")
class WeightCutFromNames(Loader):
    """Removes `.weight` wherever it occurs, which mangles `weighted_avg`."""

    place = "module_of"

    @staticmethod
    def mistake(right: Any, key: str) -> Any:
        name = right(key)
        return name and name.replace(".weight", "")


@bug("adapter-keys")
class SavedTensorsNotLoaded(Loader):
    """Keeps only the keys that have `lora_` in them."""

    place = "saved_tensors"

    @staticmethod
    def mistake(right: Any, tensors: Tensors) -> Any:
        return {}


@bug("adapter-keys")
class UnselectedPairsLoaded(Loader):
    """Does not hold the keys against `target_modules`."""

    place = "check_targeted"


@bug("incomplete-accepted")
class MissingModulesUnnoticed(Loader):
    """Loads what is there, without asking what the config promises."""

    place = "check_complete"


@bug("adapter-keys")
class SavedTensorsUnchecked(Loader):
    """Takes any whole tensor for one of the base's."""

    place = "check_saved"


@bug("validation")
class RankUnchecked(Loader):
    """Does not compare the ranks of A, B and the config."""

    place = "check_rank"


@bug("validation")
class BaseSizesUnchecked(Loader):
    """Does not compare A and B with the weight that they adapt."""

    place = "check_fit"


@bug("dtype")
class IntegerWeightsLoaded(Loader):
    """Takes a tensor of any dtype for A or B."""

    place = "check_float"


@bug("incomplete-accepted")
class MagnitudesOptional(Loader):
    """Takes DoRA's magnitudes if they are there, whatever the config says."""

    place = "magnitude_of"

    @staticmethod
    def mistake(right: Any, config: PeftConfig, name: str, found: Any, rows: int) -> Any:
        return found


@bug("lora-scale", "scale")
class GgufZeroAlphaIsZeroScale(Loader):
    """Divides an alpha of 0 by the rank like any other."""

    place = "scale_of"

    @staticmethod
    def mistake(right: Any, alpha: float, rank: int) -> Any:
        return alpha / rank


@bug("lora-scale", "scale")
class GgufAlphaIsScale(Loader):
    """Does not divide GGUF's alpha by the rank."""

    place = "scale_of"

    @staticmethod
    def mistake(right: Any, alpha: float, rank: int) -> Any:
        return right(alpha, 1)


@bug("validation")
class GgufMetadataUnchecked(Loader):
    """Takes any GGUF file with pairs in it for a LoRA of this architecture."""

    place = "check_metadata"


@bug("adapter-keys")
class GgufHalfPairsSkipped(Loader):
    """Loads the whole pairs of a GGUF file, and passes over its other tensors."""

    place = "module_names"

    @staticmethod
    def mistake(right: Any, tensors: Tensors) -> Any:
        names = [key.removesuffix(".weight.lora_a") for key in tensors]
        return [name for name in names if f"{name}.weight.lora_b" in tensors]
