"""A config's settings, and for each the other values that a case may give it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from shardcheck.logits.probe import Changes
from shardcheck.models.configs import COSMETIC, Config
from shardcheck.models.from_transformers.keys import entries, role
from shardcheck.models.from_transformers.legacy import without_legacy_keys

# A window in a `values` case, and in the case that changes it.
WINDOW, OTHER_WINDOW = 11, 5
IS_WINDOW = re.compile(r"(sliding_window|window_size|attention_window|attention_chunk_size)(_size)?$")
IS_EPSILON = re.compile(r"(^|_)eps(ilon)?$")
IS_CAP = re.compile(r"soft_?cap|clip|clamp|swiglu_limit")
IS_ROPE_BASE = re.compile(r"rope_theta|rotary_emb_base|rope_local_base_freq")
IS_ACTIVATION = re.compile(r"(^|_)(act|activation|activation_function|act_fn)$")
_IS_NUMBER = re.compile(r"scal(e|ar|ing)|multiplier|factor|original_max_position|no_rope_layer_interval")
# These bear on training, on generation or on speed.
_NO_SETTING = re.compile(
    r"drop|_loss|init|jitter|noise|^output_|cache|summary_|classifier|^use_mamba|kernels|_in_fp32|upcast"
    r"|^time_step_(min|max|floor|scale)|^rescale_prenorm|^is_(en|de)coder|^tie_|^num_logits|^add_cross_"
    r"|^(num_)?mtp|_std$|^gradient_|^max_window_layers|multiple_of"
)
_ROPE_TABLES = ("rope_parameters", "rope_scaling")
_SCALINGS: dict[str, dict[str, Any]] = {
    "linear": {"factor": 4.0},
    "yarn": {"factor": 4.0},
    "llama3": {"factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
}


class Settings:
    """Of the language model. A setting's name is its path, without the table that RoPE's keys may be in."""

    def __init__(self, stated: Config, full: Config) -> None:
        """`full` has transformers' defaults too."""
        self._stated = stated = without_legacy_keys(stated)
        self._text = ("text_config",) if isinstance(full.get("text_config"), Mapping) else ()
        self.values: dict[str, Any] = {}
        self._paths: dict[str, list[tuple[str, ...]]] = {}
        for key, value in self._of(stated):
            self.values[self._name(key)] = value
            self._paths.setdefault(self._name(key), []).append(key)
        for key, value in self._of(full):
            # The old spelling has keys of its own for a kind of layer, such as `rope_local_base_freq`.
            is_respelt = "rope_parameters" in key[:-2] and "rope_parameters" not in self._rope_table()
            if self._name(key) not in self.values and not is_respelt:
                self.values[self._name(key)] = value
                self._paths[self._name(key)] = [self._place_for(key)]

    def set(self, name: str, value: Any) -> Changes:
        """Under every spelling that the config has."""
        return {".".join(path): value for path in self._paths[name]}

    def matching(self, pattern: re.Pattern[str]) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if pattern.search(name)}

    def short_windows(self) -> Changes:
        long = (
            name for name, size in self.matching(IS_WINDOW).items() if type(size) is int and size > WINDOW
        )
        return {path: size for name in long for path, size in self.set(name, WINDOW).items()}

    def trials(self) -> dict[str, list[Changes]]:
        """For each setting, the changes to try until one shows."""
        found = {
            name: [self.set(name, other) for other in others]
            for name, value in self.values.items()
            if (others := _other_values(name.rpartition(".")[2], value))
        }
        return found | {f"rope_scaling.{kind}": [changes] for kind, changes in self._scalings()}

    def without_scaling(self) -> Changes:
        kinds = (name for name in self.values if name.rpartition(".")[2] == "rope_type")
        return {path: kind for name in kinds for path, kind in self.set(name, "default").items()}

    def _scalings(self) -> Iterator[tuple[str, Changes]]:
        """As published configs have them, where the model has none."""
        positions = self.values.get("max_position_embeddings")
        if self.values.get("rope_type") != "default" or type(positions) is not int:
            return
        table = self._rope_table()
        for kind, keys in _SCALINGS.items():
            length = {"original_max_position_embeddings": positions // 4} if kind != "linear" else {}
            scaling = {".".join((*table, k)): v for k, v in {"rope_type": kind, **keys, **length}.items()}
            yield kind, {**self.set("rope_type", kind), **scaling}

    def _of(self, config: Config) -> Iterator[tuple[tuple[str, ...], Any]]:
        for key, value in entries(config):
            tables = key[len(self._text) : -1]
            is_ours = key[: len(self._text)] == self._text and not re.search("vision|audio", "".join(tables))
            if is_ours and key[-1] not in (*COSMETIC, *_ROPE_TABLES) and "." not in "".join(key):
                yield key, value

    def _name(self, key: tuple[str, ...]) -> str:
        if key[-1] == "type" and {*key} & {*_ROPE_TABLES}:
            key = (*key[:-1], "rope_type")
        return ".".join(part for part in key[len(self._text) :] if part not in _ROPE_TABLES)

    def _rope_table(self) -> tuple[str, ...]:
        section = self._stated.get("text_config", {}) if self._text else self._stated
        return *self._text, "rope_parameters" if section.get("rope_parameters") else "rope_scaling"

    def _place_for(self, key: tuple[str, ...]) -> tuple[str, ...]:
        """Where a config in the old spelling has a key that transformers now keeps in `rope_parameters`."""
        table, rest = self._rope_table(), key[len(self._text) + 1 :]
        if "rope_parameters" not in key or "rope_parameters" in table:
            return key
        return (*self._text, *rest) if rest in (("rope_theta",), ("partial_rotary_factor",)) else table + rest


def _other_values(key: str, value: Any) -> list[Any]:
    is_number = type(value) in (int, float)
    if _NO_SETTING.search(key):
        return []
    if type(value) is bool:
        return [not value]
    if IS_WINDOW.search(key) and (is_number or value is None):
        return [OTHER_WINDOW + 2 * (value == OTHER_WINDOW)]
    if IS_CAP.search(key) and (is_number or value is None):
        # A higher cap shows only if no cap at all would too.
        return [value * 4.0] if value else [1.0]
    if IS_ACTIVATION.search(key) and isinstance(value, str):
        return ["gelu" if value in ("silu", "swish") else "silu", "relu"]
    if key in ("layer_types", "no_rope_layers", "attention_layers") and isinstance(value, list):
        return [rolled] if (rolled := [*value[-1:], *value[:-1]]) != value else []
    if not is_number:
        return []
    if IS_EPSILON.search(key):
        return [float(f"{value * 10:g}")]
    if IS_ROPE_BASE.search(key):
        return [37.0]
    if key in ("partial_rotary_factor", "rotary_pct"):
        return [1.0 if value == 0.5 else 0.5]
    if role((key,)) == "chosen":
        return [value + 1]
    if type(value) is float or _IS_NUMBER.search(key):
        smaller = [value / 4, value / 64] if type(value) is float else [value // 4, value // 64]
        return [value * 2, *filter(None, smaller)] if value else [type(value)(1)]
    return []
