"""A recipe's `[adapter]` table, and what loading or merging that adapter gives."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from shardcheck.authoring.adapters import exact, peft_rules
from shardcheck.authoring.oracle import Record
from shardcheck.authoring.tensors import Model, expand
from shardcheck.contract import schemas
from shardcheck.contract.errors import InputError
from shardcheck.contract.text import suggestion
from shardcheck.corpus import peft_sites
from shardcheck.corpus.peft_sites import Base, Site
from shardcheck.models.adapter_requests import PEFT_PREFIX
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array


@dataclass(frozen=True)
class Adapter:
    config: Record
    sites: list[Site]
    tensors: dict[str, Array]
    # Those of `tensors` that are stored whole, by the base's names.
    saved: dict[str, Array]

    def config_file(self) -> dict[str, bytes]:
        return {peft_rules.CONFIG_PATH: (json.dumps(self.config) + "\n").encode()}

    def folder(self) -> dict[str, bytes]:
        return self.config_file() | {
            peft_rules.WEIGHTS_PATH: tensorfile.encode(self.tensors, {"format": "pt"})
        }

    def delta(self, site: Site) -> Array:
        """[out, in], in float64."""
        return exact.delta(site.name, self.tensors[site.key("A")], self.tensors[site.key("B")], site.scale)


def describe_base(arrays: Mapping[str, Array], given_kinds: Mapping[str, str]) -> Base:
    matrices = {name.removesuffix(".weight") for name, a in arrays.items() if a.ndim == 2} - arrays.keys()
    modules = (name.rpartition(".")[0] for name in arrays if "." in name)
    kinds = {module: "linear" if module in matrices else "other" for module in modules}
    for pattern, kind in given_kinds.items():
        for module in expand(pattern):
            if module not in matrices:
                raise InputError(f"kinds: {module!r} has no weight matrix{suggestion(module, matrices)}")
            kinds[module] = kind
    return Base({name: array.shape for name, array in arrays.items()}, kinds)


def make_adapter(table: Record, base: Base) -> Adapter:
    config = {"peft_type": "LORA", **table["config"]}
    _check_known(config)
    peft_rules.check_config(config)
    if not (sites := peft_sites.sites(config, base)):
        raise InputError("adapter.config.target_modules: selects no module of the base")
    whole_keys = peft_rules.optional_keys(config, base)
    shapes = peft_rules.required_shapes(config, base)
    for name in table.get("save", ()):
        if name not in whole_keys:
            raise InputError(f"adapter.save: the base has no tensor {name!r}{suggestion(name, whole_keys)}")
        shapes[whole_keys[name]] = base.shapes[name]
    wide = {key: exact.quarters(key, shape) for key, shape in shapes.items()}
    for short, numbers in table.get("values", {}).items():
        if (key := PEFT_PREFIX + short) not in wide:
            hint = suggestion(short, (key.removeprefix(PEFT_PREFIX) for key in wide))
            raise InputError(f"adapter.values: the adapter has no key {short!r}{hint}")
        wide[key] = np.resize(np.array(numbers, np.float64), shapes[key])
    dtype = table.get("dtype", "float32")
    tensors = {key: exact.narrowed(array, dtype, f"adapter.values: {key!r}") for key, array in wide.items()}
    return Adapter(
        config, sites, tensors, {name: tensors[key] for name, key in whole_keys.items() if key in tensors}
    )


def loaded(adapter: Adapter) -> dict[str, Array]:
    answer = dict(adapter.saved)
    for site in adapter.sites:
        parts = [part for part in ("A", "B", "magnitude") if site.key(part) in adapter.tensors]
        answer |= {f"{site.name}.{part}": adapter.tensors[site.key(part)] for part in parts}
        answer[f"{site.name}.scale"] = exact.narrowed(
            np.array(site.scale), "float32", f"{site.name}: the scale"
        )
    return answer


def fit_base(model: Model, adapter: Adapter) -> None:
    for site in adapter.sites:
        rows = exact.round_norm_rows(site.name, (site.outputs, site.inputs)) - adapter.delta(site)
        name = f"{site.name}.weight"
        weight = exact.narrowed(_turned(rows, site), model.arrays[name].dtype.name, f"fit_base: {name!r}")
        model.arrays |= dict.fromkeys(_tied_with(model, name), weight)


def merged(model: Model, adapter: Adapter) -> dict[str, Array]:
    result = dict(model.arrays)
    for name, array in adapter.saved.items():
        group = [name] if peft_sites.is_copied(adapter.config, name) else _tied_with(model, name)
        for other in (n for n in group if n == name or not peft_sites.is_copied(adapter.config, n)):
            if not np.array_equal(adapter.saved.get(other, array), array):
                raise InputError(f"adapter.save: {name!r} and {other!r} are tied, and would be saved unequal")
            result[other] = exact.narrowed(array.astype(np.float64), result[name].dtype.name, repr(name))
    for site in adapter.sites:
        name = f"{site.name}.weight"
        result[name] = _turned(_merged_rows(_turned(result[name], site), adapter, site), site)
    return result


def _check_known(config: Record) -> None:
    """The oracle would ignore any other option, and so might freeze a wrong answer."""
    known = [*schemas.load("peft-config")["properties"], "bias"]
    for key in config.keys() - known:
        hint = suggestion(key, known) or f"; the keys are {', '.join(known)}"
        raise InputError(f"adapter.config: unknown key {key!r}{hint}")
    if config.get("bias", "none") not in ("none", "all", "lora_only"):
        raise InputError("adapter.config.bias: must be none, all or lora_only")


def _merged_rows(rows: Array, adapter: Adapter, site: Site) -> Array:
    dtype, delta = rows.dtype.name, adapter.delta(site)
    if dtype not in peft_rules.LORA_DTYPES:
        raise InputError(f"{site.name}: a weight of dtype {dtype} takes no adapter")
    wide = rows.astype(np.float64)
    # The sign of such a zero would depend on the order of the products.
    if (np.signbit(wide) & (wide == 0) & (delta == 0)).any():
        raise InputError(f"{site.name}: not exact: -0.0 in the base meets a delta of zero")
    exact.narrowed(delta, dtype, f"{site.name}: the delta")
    total = wide + delta
    if not (np.array_equal(total - delta, wide) and np.array_equal(total - wide, delta)):
        raise InputError(f"{site.name}: the sum is not exact even in float64")
    if adapter.config.get("use_dora"):
        exact.narrowed(total, dtype, f"{site.name}: the sum")
        squares = (total * total).sum(axis=1, keepdims=True)
        exact.narrowed(total * total, "float32", f"{site.name}: a square")
        if not all(map(exact.is_power_of_two, np.sqrt(squares).flat)):
            raise InputError(f"{site.name}: not exact: DoRA needs power-of-two row norms; set fit_base")
        total = total / np.sqrt(squares) * adapter.tensors[site.key("magnitude")].astype(np.float64)[:, None]
    return exact.narrowed(total, dtype, f"{site.name}: the merged weight")


def _turned(matrix: Array, site: Site) -> Array:
    """Between a stored weight and [out, in], either way."""
    return matrix if site.kind == "linear" else np.ascontiguousarray(matrix.T)


def _tied_with(model: Model, name: str) -> list[str]:
    group = model.labels[name].get("tie_group_id")
    return [
        other for other, labels in model.labels.items() if group and labels.get("tie_group_id") == group
    ] or [name]
