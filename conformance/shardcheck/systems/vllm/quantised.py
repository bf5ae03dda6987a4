"""Where vLLM does more to a quantised weight's companions than cut and fuse them with it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.models.quantisation import Scheme
from shardcheck.tensors import views
from shardcheck.tensors.carrying import follow
from shardcheck.tensors.views import View

# Parameters that hold no weight: a fused module has the `weight_shape` of whichever part came last, and
# those of a quantised KV cache are placeholders.
BOOKKEEPING = (
    "weight_shape",
    *(f"attn.{of}_{what}" for of in ("q", "k", "v", "prob") for what in ("scale", "zero_point")),
)
_HALF = ("bfloat16", "float16")
_DTYPES = {"fp8-block": _HALF, "gptq": _HALF, "awq": _HALF, "mxfp4": ("bfloat16",)}


def as_stored(model: Model, held: Mapping[str, View]) -> dict[str, View]:
    """`held`, with each quantised weight replaced by the parameters that vLLM has for it."""
    if not model.schemes:
        return dict(held)
    return dict(entry for name, view in held.items() for entry in _parameters(model, name, view))


def _parameters(model: Model, name: str, view: View) -> Iterator[tuple[str, View]]:
    scheme = model.schemes.get(views.first_name(view))
    if scheme is None:
        yield name, view
        return
    if view.dtype not in (dtypes := _DTYPES.get(scheme.kind, (view.dtype,))):
        raise Refusal(f"vLLM runs {scheme.kind} only in {' or '.join(dtypes)}, and the model is {view.dtype}")
    if scheme.kind == "mxfp4":
        yield from _mxfp4(name, view, scheme)
    elif scheme.kind == "fp8-tensor":
        yield from _with_a_scale_for_each_part(name, view, scheme)
    else:
        for companion in replace(scheme, record=None, groups=None).companions:
            # For experts, w13_weight.qweight is spelled w13_qweight.
            yield re.sub(r"(?<=\d)_weight\.", "_", companion.name(name)), follow(view, companion)
    if scheme.kind == "gptq" and isinstance(view, views.Stack):
        # vLLM gives such experts a bias, in case the checkpoint has one.
        yield name.replace("_weight", "_bias"), views.Zeros(view.shape[:2], view.dtype)


def _with_a_scale_for_each_part(name: str, view: View, scheme: Scheme) -> Iterator[tuple[str, View]]:
    if isinstance(view, views.Stack):
        raise Refusal("vLLM has no method for experts with one FP8 scale a tensor and plain activations")
    parts = view.parts if isinstance(view, views.Concat) else (view,)
    yield name, follow(view, scheme.codes)
    scales = views.concat([follow(part, scheme.scales) for part in parts])
    yield scheme.scales.name(name), views.cast(scales, "float32")


def _mxfp4(name: str, view: View, scheme: Scheme) -> Iterator[tuple[str, View]]:
    """The checkpoint's blocks are output-major already, so they do not turn with their weight."""
    blocks = views.permute(follow(view, scheme.codes), (0, 2, 1, 3))
    yield name, views.reshape(blocks, (*view.shape[:2], view.shape[2] // 2))
    yield f"{name}_scale", views.transpose(follow(view, scheme.scales))
