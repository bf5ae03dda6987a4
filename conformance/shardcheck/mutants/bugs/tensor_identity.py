"""One tensor taken for another, and dtypes that do not survive."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardcheck.layouts.fragments import Fragment, Target
from shardcheck.layouts.grouping import grouped
from shardcheck.mutants.bugs.plain_checks import Files, Shard, Shards
from shardcheck.mutants.bugs.plain_reshard import PlainReshard
from shardcheck.mutants.seeding import bug
from shardcheck.tensors.dtypes import NUMPY, Array


def first_alike(stored: Mapping[str, Shards], name: str, *fields: str) -> Shards:
    """The first tensor, by name, that has this one's shape and these fields."""
    own = stored[name][0].record
    return next(
        shards
        for _, shards in sorted(stored.items())
        if all(getattr(shards[0].record, field) == getattr(own, field) for field in ("global_shape", *fields))
    )


def through(array: Array, dtype: str) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(NUMPY[dtype]).astype(array.dtype)


@bug("adapter-keys", "other_tensor")
class KeysTensorsByFqn(PlainReshard):
    """Keys tensors by fqn, so an adapter's lm_head and the model's are one."""

    def source(self, target: Target, stored: Mapping[str, Shards]) -> Shards:
        return first_alike(stored, target.logical_tensor_id, "fqn", "dtype")


@bug("adapter-keys")
class DropsOtherComponents(PlainReshard):
    """Returns the model's tensors, and not its adapter's."""

    def targets(self, stored: Mapping[str, Shards]) -> Sequence[Target]:
        others = {name for name, shards in stored.items() if shards[0].record.component_id != "model"}
        return [target for target in self.document.targets if target.logical_tensor_id not in others]


@bug("adapter-keys", "other_tensor")
class StripsModulePrefix(PlainReshard):
    """Drops a leading `module.` from names, although another tensor has the rest."""

    def source(self, target: Target, stored: Mapping[str, Shards]) -> Shards:
        return stored.get(target.logical_tensor_id.removeprefix("module."), stored[target.logical_tensor_id])


@bug("local-index", "other_tensor")
class LocalExpertIds(PlainReshard):
    """Takes an expert's number on its rank, of two, for its global number."""

    def source(self, target: Target, stored: Mapping[str, Shards]) -> Shards:
        name = re.sub(r"(?<=experts\.)\d+", lambda found: str(int(found[0]) % 2), target.logical_tensor_id)
        return stored.get(name, stored[target.logical_tensor_id])


@bug("local-index", "other_tensor")
class SortsLayersAsText(PlainReshard):
    """Pairs layers sorted as text with layers sorted by number."""

    def source(self, target: Target, stored: Mapping[str, Shards]) -> Shards:
        as_text = sorted(name for name in stored if re.fullmatch(r"layers\.\d+\.bias", name))
        pairs = dict(zip(sorted(as_text, key=len), as_text, strict=True))
        return stored[pairs.get(target.logical_tensor_id, target.logical_tensor_id)]


@bug("local-index", "other_tensor")
class CachesByShape(PlainReshard):
    """Keeps one assembled tensor for each shape and dtype."""

    def source(self, target: Target, stored: Mapping[str, Shards]) -> Shards:
        return first_alike(stored, target.logical_tensor_id, "dtype")


@bug("local-index")
class IgnoresPayloadKey(PlainReshard):
    """Looks a payload up by its tensor's name where the file has that key."""

    def payload(self, fragment: Fragment, files: Files) -> Array:
        named = files.get(fragment.payload_file, {}).get(fragment.logical_tensor_id)
        return (
            named
            if named is not None and "#" not in fragment.payload_key
            else super().payload(fragment, files)
        )


@bug("ties", "other_tensor")
class TiesHeadByName(PlainReshard):
    """Gives lm_head the embedding's values, tied or not."""

    def source(self, target: Target, stored: Mapping[str, Shards]) -> Shards:
        name = target.logical_tensor_id.replace("lm_head", "model.embed_tokens")
        return stored.get(name, stored[target.logical_tensor_id])


@bug("ties")
class OmitsTiedTensors(PlainReshard):
    """Returns only one tensor of each tie group."""

    def targets(self, stored: Mapping[str, Shards]) -> Sequence[Target]:
        tied = [name for name, shards in stored.items() if shards[0].record.tie_group_id is not None]
        dropped = {
            name
            for group in grouped(tied, lambda name: stored[name][0].record.tie_group_id)
            for name in group[1:]
        }
        return [target for target in self.document.targets if target.logical_tensor_id not in dropped]


@bug("incomplete-accepted", "unwritten")
class LeavesBuffersUnloaded(PlainReshard):
    """Restores parameters and optimizer state, and not buffers."""

    def assemble(self, shards: Shards) -> Array:
        whole = super().assemble(shards)
        return np.zeros_like(whole) if shards[0].record.role == "persistent_buffer" else whole


@bug("dtype", "dtype_changed", "special_values")
class AssemblesInFloat32(PlainReshard):
    """Joins shards in a float32 buffer, and casts back."""

    def assemble(self, shards: Shards) -> Array:
        whole = super().assemble(shards)
        return whole if whole.dtype.kind == "c" else through(whole, "float32")


@bug("dtype", "dtype_changed")
class IntegersThroughDouble(PlainReshard):
    """Passes integers through Python floats."""

    def assemble(self, shards: Shards) -> Array:
        whole = super().assemble(shards)
        return through(whole, "float64") if whole.dtype.kind in "iu" else whole


@bug("dtype", "dtype_changed", "special_values")
class Bfloat16ThroughFloat16(PlainReshard):
    """Carries bfloat16 as float16, for want of a NumPy dtype."""

    def assemble(self, shards: Shards) -> Array:
        whole = super().assemble(shards)
        return through(whole, "float16") if whole.dtype.name == "bfloat16" else whole


@bug("dtype", "dtype_changed")
class CastsToModelDtype(PlainReshard):
    """Casts a bfloat16 model's float32 buffers to bfloat16."""

    def pad(self, piece: Array, target: Target) -> Array:
        narrow = piece.dtype == np.float32 and any(f.dtype == "bfloat16" for f in self.document.fragments)
        return super().pad(piece.astype(NUMPY["bfloat16"]) if narrow else piece, target)


@bug("dtype", "dtype_changed")
class BoolBecomesUint8(PlainReshard):
    """Returns bool as the bytes that carried it."""

    def pad(self, piece: Array, target: Target) -> Array:
        return super().pad(piece.view(np.uint8) if piece.dtype == bool else piece, target)


@bug("dtype", "dtype_changed")
class DropsImaginaryPart(PlainReshard):
    """Copies only the real part of complex numbers."""

    def unpad(self, shard: Shard) -> Array:
        return shard.content.real if shard.record.dtype == "complex64" else shard.content


@bug("dtype", "special_values")
class AddsShardsIntoZeros(PlainReshard):
    """Adds each shard into zeros, as an all-reduce does, which loses -0.0."""

    def write(self, whole: Array, places: Array, values: Array) -> None:
        with np.errstate(invalid="ignore"):
            super().write(whole, places, values + np.zeros((), values.dtype))


@bug("dtype", "special_values")
class ReplacesNans(PlainReshard):
    """Cleans NaNs and infinities out of float32 tensors."""

    def unpad(self, shard: Shard) -> Array:
        return np.nan_to_num(shard.content) if shard.record.dtype == "float32" else shard.content


@bug("dtype", "special_values")
class FlushesSubnormals(PlainReshard):
    """Copies float32 with a kernel that flushes subnormals to zero."""

    def unpad(self, shard: Shard) -> Array:
        if shard.record.dtype != "float32":
            return shard.content
        return np.where(
            np.abs(shard.content) < np.finfo(np.float32).tiny,
            np.copysign(np.float32(0), shard.content),
            shard.content,
        )


@bug("block-quantised", "dtype_changed")
class WidensFp8(PlainReshard):
    """Returns fp8 weights as bfloat16."""

    def pad(self, piece: Array, target: Target) -> Array:
        return super().pad(piece.astype(NUMPY["bfloat16"]) if "float8" in target.dtype else piece, target)


@bug("block-quantised", "shard_only", "shard_order", "shifted")
class ReplicatesBlockScales(PlainReshard):
    """Gives every rank the first block's scales."""

    def cut(self, whole: Array, target: Target) -> Array:
        if target.logical_tensor_id.endswith("scale_inv"):
            target = replace(target, element_offset=(0,) * whole.ndim)
        return super().cut(whole, target)
