"""Which form a checkpoint has, and which of its weights are quantised."""

from bisect import bisect_left
from collections.abc import Callable, Iterator

from shardcheck.checkpoints.reading import Reading
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.forms.quant import quantised
from shardcheck.models.model import Model
from shardcheck.models.quantisation import QUANTIZATION_KEY
from shardcheck.models.schemes import scheme_of
from shardcheck.models.schemes.target import Target
from shardcheck.systems.hf import as_model as transformers
from shardcheck.systems.megatron import as_model as megatron
from shardcheck.systems.vllm import as_model as vllm
from shardcheck.tensors.views import names_in

# Those whose numbers are a weight's values as they stand.
PLAIN_DTYPES = ("float16", "bfloat16", "float32", "float64")


def recognise(checkpoint: Checkpoint, model: Model, quantisation: object) -> Reading:
    """`quantisation` is the `quantization_config` that applies to it, if any. Raises `Refusal`."""
    if checkpoint.format == "gguf":
        # Its layout is a mapping, and their language is slow to import.
        from shardcheck.systems.gguf import as_model as gguf

        return gguf.read(checkpoint, model)
    read = _reader(checkpoint)
    reading = read(checkpoint, model)
    if not quantisation:
        return reading
    if not isinstance(quantisation, dict):
        raise Refusal(f"{QUANTIZATION_KEY}: must be a JSON object", "invalid_document")
    # An unknown method is refused even where every name and dtype looks plain.
    scheme_of(quantisation, Target("", (1, 1), "float32", {}))
    weights = {name for name in _not_plain(checkpoint, reading) if len(model.tensors[name].shape) > 1}
    stored = {name.removeprefix(reading.prefix): each.info for name, each in checkpoint.tensors.items()}
    return read(checkpoint, quantised(model, quantisation, weights, stored))


def _reader(checkpoint: Checkpoint) -> Callable[[Checkpoint, Model], Reading]:
    if checkpoint.format == "added":
        from shardcheck.systems.added import as_model as added

        return added.read
    if checkpoint.format in ("deepspeed", "deepspeed-universal"):
        from shardcheck.systems.zero import as_model as zero

        return zero.read
    if megatron.has_ranks(checkpoint):
        return megatron.read_ranks
    if vllm.has_ranks(checkpoint):
        return vllm.read
    return megatron.read_dist if megatron.is_dist(checkpoint) else transformers.read


def _not_plain(checkpoint: Checkpoint, reading: Reading) -> Iterator[str]:
    """The weights that are stored in a narrow dtype, or only under names that start as theirs do."""
    names = sorted(checkpoint.tensors)
    for name, view in reading.views.items():
        if name in checkpoint.tensors:
            is_coded = checkpoint.tensors[name].info.dtype not in PLAIN_DTYPES
            # bitsandbytes may store its bytes as floats.
            is_coded |= f"{name}.absmax" in checkpoint.tensors
        else:
            stem = name.removesuffix("weight")
            following = names[(at := bisect_left(names, stem)) : at + 2]
            is_coded = any(each.startswith(stem) and not each.endswith("bias") for each in following)
        if is_coded:
            yield from names_in(view)
