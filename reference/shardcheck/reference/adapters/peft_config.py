"""adapter_config.json: which modules have an adapter, and of what rank and scale."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.contract.files import naming
from shardcheck.contract.text import clean, parse_json
from shardcheck.layouts.fragments import parse
from shardcheck.models.adapter_requests import PEFT_CONFIG_FILE, Count
from shardcheck.reference.adapters.files import read_file

T = TypeVar("T")

# Each of these changes what the adapter computes, so ignoring it would give a wrong answer.
_OTHER_METHODS = (
    "alora_invocation_tokens",
    "arrow_config",
    "ensure_weight_tying",
    "kasa_config",
    "layer_replication",
    "lora_bias",
    "monteclora_config",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
    "velora_config",
)
# The other initialisations, such as PiSSA, alter the base as the adapter is loaded.
_PLAIN_INITIALISATIONS = (True, False, None, "gaussian", "eva", "orthogonal")


@dataclass(frozen=True, kw_only=True)
class PeftConfig:
    peft_type: str
    target_modules: str | tuple[str, ...]
    target_parameters: tuple[str, ...] | None = None
    exclude_modules: str | tuple[str, ...] | None = None
    layers_to_transform: int | tuple[int, ...] | None = None
    layers_pattern: str | tuple[str, ...] | None = None
    modules_to_save: tuple[str, ...] | None = None
    r: Count = 8
    lora_alpha: float = 8
    rank_pattern: dict[str, Count] | None = field(default_factory=dict)
    alpha_pattern: dict[str, float] | None = field(default_factory=dict)
    use_rslora: bool = False
    use_dora: bool = False
    fan_in_fan_out: bool = False

    def rank_of(self, module: str) -> int:
        return look_up(self.rank_pattern or {}, module, self.r)

    def alpha_of(self, module: str) -> float:
        return look_up(self.alpha_pattern or {}, module, self.lora_alpha)

    def scale_of(self, module: str) -> float:
        rank = self.rank_of(module)
        return self.alpha_of(module) / (math.sqrt(rank) if self.use_rslora else rank)

    def saves(self, module: str) -> bool:
        """Is it, or a module around it, stored whole?"""
        return any(f".{name}." in f".{module}." for name in self.modules_to_save or ())

    def targets(self, module: str) -> bool:
        if self.saves(module) or _names(self.exclude_modules or (), module):
            return False
        if isinstance(self.target_modules, str) or module in self.target_modules:
            return _names(self.target_modules, module)
        return _names(self.target_modules, module) and self._is_in_chosen_layer(module)

    def targets_parameter(self, name: str) -> bool:
        return _names(self.target_parameters or (), name)

    def _is_in_chosen_layer(self, module: str) -> bool:
        chosen = self.layers_to_transform
        if chosen is None or chosen == ():
            return True
        found = next(filter(None, (re.match(pattern, module) for pattern in self._layer_patterns())), None)
        return found is not None and int(found["layer"]) in _as_tuple(chosen)

    def _layer_patterns(self) -> Iterator[str]:
        if not self.layers_pattern:
            yield r".*?\.[^.]*\.(?P<layer>\d+)\."
        for name in _as_tuple(self.layers_pattern or ()):
            yield rf"(?:^|.*?\.){name}\.(?P<layer>\d+)\."


def look_up(patterns: Mapping[str, T], module: str, default: T) -> T:
    return next((value for key, value in patterns.items() if re.match(_ending(key), module)), default)


def read_config(path: Path) -> PeftConfig:
    with naming(path):
        return config_of(parse_json(clean(read_file(path)[0])), False, path)


def config_of(document: Any, with_parameters: bool, path: Path = Path(PEFT_CONFIG_FILE)) -> PeftConfig:
    """`target_parameters` can be followed only by a caller that knows the base's shapes."""
    if not isinstance(document, dict):
        raise Refusal("must be a JSON object", "invalid_document")
    _check_is_plain_lora(path, document | ({"target_parameters": None} if with_parameters else {}))
    if document.get("target_parameters") and not document.get("target_modules"):
        document = document | {"target_modules": []}
    # A `version` here would be PEFT's, not ours.
    config = parse({**document, "version": 1}, PeftConfig)
    _check_values(config)
    return config


def _check_is_plain_lora(path: Path, document: Mapping[str, Any]) -> None:
    others = [key for key in _OTHER_METHODS if document.get(key)]
    if isinstance(document.get("peft_type"), str) and document["peft_type"] != "LORA":
        others.append("peft_type")
    if document.get("init_lora_weights") not in _PLAIN_INITIALISATIONS:
        others.append("init_lora_weights")
    if others:
        raise Unsupported(f"{path}: {others[0]} = {document[others[0]]!r} is not supported")


def _check_values(config: PeftConfig) -> None:
    if not all(map(math.isfinite, [config.lora_alpha, *(config.alpha_pattern or {}).values()])):
        raise Refusal("lora_alpha and alpha_pattern must be finite", "invalid_document")
    expressions = {
        "rank_pattern": map(_ending, config.rank_pattern or ()),
        "alpha_pattern": map(_ending, config.alpha_pattern or ()),
        "layers_pattern": config._layer_patterns(),
        "target_modules": [config.target_modules],
        "exclude_modules": [config.exclude_modules],
    }
    for key, patterns in expressions.items():
        for pattern in (pattern for pattern in patterns if isinstance(pattern, str)):
            try:
                re.compile(pattern)
            except re.error as error:
                message = f"{key}: {pattern!r} is not a regular expression: {error.msg}"
                raise Refusal(message, "invalid_document") from error


def _ending(key: str) -> str:
    return rf"(.*\.)?({key})$"


def _names(choice: str | tuple[str, ...], module: str) -> bool:
    if isinstance(choice, str):
        return re.fullmatch(choice, module) is not None
    return any(f".{module}".endswith(f".{name}") for name in choice)


def _as_tuple(value: T | tuple[T, ...]) -> tuple[T, ...]:
    return value if isinstance(value, tuple) else (value,)
