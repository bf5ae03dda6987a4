"""Whether a `quantization_config` describes the weights beside it, and what else a quantiser stores."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from fnmatch import translate
from typing import Any

from shardcheck.models.model import Model
from shardcheck.models.quantisation import QUANTIZATION_KEY
from shardcheck.models.schemes import method_of
from shardcheck.models.schemes.gptq import own_settings

# A router or an embedding may be plain whatever the config says, since not every loader quantises those.
_LINEAR = re.compile(r"(.*\.)?(lm_head|\w*proj\w*|\w*fc\d|qkv|w[123]|dense\w*|shared_expert_gate)\.weight")
_EXPERTS = re.compile(r".*\.experts\.(gate_up|down)_proj")
_TEXT_LAYER = re.compile(r"(?!.*vis(ion|ual)).*\.layers\.\d+\.")
_INPUT_SCALES = ("input_scale", "input_global_scale", "activation_scale")
_OF_ACTIVATIONS = (
    *_INPUT_SCALES,
    "input_zero_point",
    "k_scale",
    "v_scale",
    "kv_scale",
    "q_scale",
    "output_scale",
)


def misdescribed(model: Model, config: Mapping[str, Any], with_mtp: bool = False) -> str | None:
    """A loader builds each module as the config says, and then finds other tensors than it needs.

    transformers builds no MTP layer. Engines do, and build its `eh_proj` plain whatever the config says.
    """
    is_right, wrong = _rule(config), []
    for name in (*model.tensors, *model.ties):
        tensor, is_quantised = model.tensors.get(name), name in model.schemes
        is_linear = _LINEAR.fullmatch(name) and (not tensor or len(tensor.shape) == 2)
        could_be = _EXPERTS.fullmatch(name) if config.get("quant_method") == "mxfp4" else is_linear
        is_built = not (tensor and tensor.optional) or (with_mtp and ".eh_proj." not in name)
        if (is_quantised or could_be) and is_built:
            wrong += [] if is_right(name.removesuffix(".weight"), is_quantised) else [name]
    if not wrong:
        return None
    said, held = ("plain", "quantised") if wrong[0] in model.schemes else ("quantised", "plain")
    more = f" ({len(wrong) - 1} more weights do not fit it)" * (len(wrong) > 1)
    return f"by its {QUANTIZATION_KEY}, {wrong[0]} is {said}, but it is stored {held}{more}"


def activation_scales(model: Model, names: Collection[str]) -> set[str]:
    """Those of these names that say how inputs or the KV cache are rounded. No weight depends on them."""
    modules = {module for name in model.schemes for module in _around(name)}
    return {name for name in names if (at := name.rpartition("."))[2] in _OF_ACTIVATIONS and at[0] in modules}


def lacking_input_scale(model: Model, config: Mapping[str, Any], names: Collection[str]) -> str | None:
    """A config that says that inputs have fixed scales needs one for each quantised module."""
    inputs = [group.get("input_activations") for group in _groups(config)]
    is_static = bool(inputs) and all(
        isinstance(each, dict) and each.get("dynamic") is not True for each in inputs
    )
    for name in model.schemes if is_static or config.get("activation_scheme") == "static" else ():
        module = name.removesuffix(".weight")
        if module != name and not any(f"{module}.{each}" in names for each in _INPUT_SCALES):
            return f"by its {QUANTIZATION_KEY}, inputs have fixed scales, but {module} has no input_scale"
    return None


def added_biases(model: Model, names: Collection[str]) -> set[str]:
    """Those of these that a quantised module has, and the model does not. GPTQ's tools save zeros there."""
    biases = (name for name in names if name.endswith(".bias") and name not in model.tensors)
    return {name for name in biases if f"{name.removesuffix('bias')}weight" in model.schemes}


def _around(weight: str) -> Iterator[str]:
    yield (module := weight.rpartition(".")[0])
    yield module.rpartition(".")[0]


def _rule(config: Mapping[str, Any]) -> Callable[[str, bool], bool]:
    """Whether a module may be stored quantised, or plain."""
    method = method_of(config)
    if method == "mlx":
        # Its loader goes by which modules have scales.
        return lambda module, is_quantised: not (is_quantised and config.get(module) is False)
    if method == "auto-round":
        blocks = config.get("block_name_to_quantize") or "model.layers"
        inside = tuple(blocks.split(",") if isinstance(blocks, str) else _texts(blocks))
        return lambda module, is_quantised: (
            is_quantised
            or not module.startswith(inside)
            or own_settings(config, module).get("bits") in (16, 32)
        )
    if method == "modelopt":
        globs = _Patterns(
            [each if "*" not in each else translate(each) for each in _texts(config.get("ignore"))]
        )
        listed = config.get("quantized_layers")
        return lambda module, is_quantised: (
            is_quantised == (module in _texts(listed))
            if listed
            else (not globs.names(module) if is_quantised else globs.is_within(module))
        )
    if method == "gptq":
        return _gptq(config)
    if method == "compressed-tensors":
        return _compressed_tensors(config)
    listed = config.get("llm_int8_skip_modules" if method == "bitsandbytes" else "modules_to_not_convert")
    listed = config.get("ignored_layers") if listed is None else listed
    # A list takes the place of the default, except for AWQ.
    skipped = _Patterns(
        _texts(listed) + ["lm_head"] * (listed is None or method == "awq"), r"(?=\.|$)|(?<=\.)"
    )

    def is_right(module: str, is_quantised: bool) -> bool:
        if is_quantised:
            return not skipped.starts_or_ends(module)
        # The default is the head, whatever its name, such as Whisper's proj_out.
        return skipped.is_within(module) or (listed is None and not re.search(r"\.\d+\.", module))

    return is_right


def _gptq(config: Mapping[str, Any]) -> Callable[[str, bool], bool]:
    steps, rules = config.get("modules_in_block_to_quantize"), config.get("dynamic")
    endings = tuple(name for step in steps for name in _texts(step)) if isinstance(steps, list) else ("",)
    left_out = _Patterns([f"(?:{key[2:]})" for key in _texts(rules) if key.startswith("-:")])

    def is_right(module: str, is_quantised: bool) -> bool:
        if module.endswith("lm_head"):
            return is_quantised == bool(config.get("lm_head"))
        if not _TEXT_LAYER.match(module):
            return True
        return is_quantised == (module.endswith(endings) and not left_out.starts_or_ends(module))

    return is_right


def _compressed_tensors(config: Mapping[str, Any]) -> Callable[[str, bool], bool]:
    """An entry is a module's name or class, or a regular expression after `re:`."""

    def patterns(entries: list[str]) -> _Patterns:
        return _Patterns([f"(?:{each[3:]})" if each.startswith("re:") else each for each in entries])

    targets = [target for group in _groups(config) for target in _texts(group.get("targets"))]
    classes = {target for target in targets if target[:1].isupper()}
    chosen, ignored = patterns(targets), patterns(_texts(config.get("ignore")))

    def is_right(module: str, is_quantised: bool) -> bool:
        if is_quantised:
            return bool(classes or chosen.is_within(module)) and not ignored.names(module)
        return not ("Linear" in classes or chosen.names(module)) or ignored.names(module, renamed=True)

    return is_right


class _Patterns:
    """Names and regular expressions. Real lists have thousands of names, so those are looked up."""

    def __init__(self, entries: list[str], after: str = "") -> None:
        self._names = {each.removesuffix(".") for each in entries if re.fullmatch(r"[\w.]+", each)}
        self._expressions = []
        for each in (each for each in entries if each.removesuffix(".") not in self._names):
            with suppress(re.error):
                self._expressions.append(re.compile(f"(?:{each})(?:{after})"))

    def names(self, module: str, renamed: bool = False) -> bool:
        """If `renamed`, the entry may have the prefix that the module has in memory."""
        if module in self._names or any(each.match(module) for each in self._expressions):
            return True
        rest = module.removeprefix("model.")
        return renamed and not self._names.isdisjoint((rest, f"model.{rest}", module.rpartition("model.")[2]))

    def starts_or_ends(self, module: str) -> bool:
        """As transformers matches."""
        parts = module.split(".")
        runs = (run for cut in range(1, len(parts)) for run in (parts[:cut], parts[cut:]))
        return self.names(module) or not self._names.isdisjoint(map(".".join, runs))

    def is_within(self, module: str) -> bool:
        """As other loaders do."""
        parts = module.split(".")
        runs = (parts[start:stop] for stop in range(len(parts) + 1) for start in range(stop))
        return self.names(module, renamed=True) or not self._names.isdisjoint(map(".".join, runs))


def _groups(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    groups = config.get("config_groups")
    return [each for each in groups.values() if isinstance(each, dict)] if isinstance(groups, dict) else []


def _texts(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list | dict) else []
