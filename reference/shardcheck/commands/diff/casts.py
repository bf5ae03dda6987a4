"""`--cast`: what a right cast makes of each of A's tensors."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from shardcheck.checkpoints.tensors.outputs import Output, cast
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.models.from_transformers.describing import model_of
from shardcheck.models.model import Model
from shardcheck.opening.models.configs import ConfigFile
from shardcheck.opening.models.recognition import PLAIN_DTYPES
from shardcheck.opening.models.stored import StoredModel
from shardcheck.opening.parts.settings import Settings

_SPELLINGS = {"bf16": "bfloat16", "fp16": "float16", "f16": "float16", "half": "float16", "fp32": "float32"}


def dtype_named(text: str) -> str:
    if (dtype := _SPELLINGS.get(name := text.lower().removeprefix("torch."), name)) not in PLAIN_DTYPES:
        raise InputError(f"--cast: {text!r} is not one of {', '.join(PLAIN_DTYPES)}")
    return dtype


def apply_cast(
    dtype: str,
    tensors: Sequence[dict[str, Output]],
    sides: Sequence[StoredModel] | None,
    config: ConfigFile | None,
    unchecked: list[str],
) -> set[str]:
    """Casts A's tensors, and may add to `unchecked`. Gives those that B must have in that dtype."""
    if sides and any(side.model.schemes for side in sides):
        raise InputError("--cast: a side is quantised, which --as-model judges without --cast")
    model = _model(dtype, sides[0].model.config if sides else config.values if config else None)
    if config and not model:
        unchecked.append("which tensors the model keeps in float32, as its architecture is not known")
    names, is_gguf = set(), bool(sides and sides[1].checkpoint.format == "gguf")
    for name, whole in tensors[0].items():
        tensor = model.tensors.get(name) or model.tensors.get(model.own_name(name) or "") if model else None
        is_kept = name in tensors[1] and tensors[1][name].info.dtype in (whole.info.dtype, "float32")
        # Libraries differ on some tensors, and llama.cpp keeps vectors and routers in float32.
        may_keep = is_gguf or (
            tensor.coarse or tensor.buffer if tensor else bool(model and "inv_freq" in name)
        )
        if (
            whole.info.dtype in PLAIN_DTYPES
            and not (tensor and tensor.keeps_dtype)
            and not (is_kept and may_keep)
        ):
            tensors[0][name] = whole if whole.info.dtype == dtype else cast(whole, dtype)
            names.add(name)
    if is_gguf and not any(name in tensors[1] and tensors[1][name].info.dtype == dtype for name in names):
        raise InputError(f"--cast: B has no {dtype} tensor")
    return names


def allow_dtype(dtype: str, configs: Sequence[Settings | None]) -> None:
    """B's config may name the new dtype."""
    if configs[1] and configs[1].values.get("dtype") == f'"{dtype}"':
        for config in filter(None, configs):
            config.values.pop("dtype", None)


def only_a_cast(result: Mapping[str, Any]) -> str | None:
    """The dtype, if all the tensors that differ have just been rounded to it."""
    casts = {hint["b"] for hint in result["hints"] if hint["kinds"] == ["cast"]}
    dtypes = {entry["b"]["dtype"] for entry in result["different"].values()}
    is_cast = casts == result["different"].keys() and len(dtypes) == 1 and dtypes <= {*PLAIN_DTYPES}
    return str(*dtypes) if is_cast else None


def _model(dtype: str, config: Mapping[str, object] | None) -> Model | None:
    """In that dtype, since transformers keeps more tensors out of float16 than out of bfloat16."""
    with suppress(Refusal):
        if config:
            return model_of({**{k: v for k, v in config.items() if k != "torch_dtype"}, "dtype": dtype})
    return None
