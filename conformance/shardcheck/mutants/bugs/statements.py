"""Mistakes in applying statements."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np

from shardcheck.authoring.transforms.degrees import Degrees
from shardcheck.contract.errors import Refusal
from shardcheck.layouts.fragments import ReshardDocument, Target
from shardcheck.mutants.bugs.statement_base import Converter, Values
from shardcheck.mutants.seeding import bug
from shardcheck.statements import Step
from shardcheck.statements.syntax import parse_statement
from shardcheck.statements.tables import split_key
from shardcheck.tensors.dtypes import NUMPY, Array


@bug("axis-order", "permuted", "reordered")
class TransposeAsReshape(Converter):
    """Gives a tensor its transposed shape without moving its elements."""

    def permute(self, array: Array, order: Sequence[int]) -> Array:
        return array.reshape(super().permute(array, order).shape)


@bug("axis-order", "permuted", "reordered")
class SquareNotTransposed(Converter):
    """Transposes a tensor only if that changes its shape."""

    def permute(self, array: Array, order: Sequence[int]) -> Array:
        result = super().permute(array, order)
        return array if result.shape == array.shape else result


@bug("axis-order", "permuted")
class InversePermutation(Converter):
    """Takes p[i] for where axis i goes, not for where it comes from."""

    def permute(self, array: Array, order: Sequence[int]) -> Array:
        return super().permute(array, np.argsort(order).tolist())


@bug("axis-order", "permuted")
class TransposeSwapsLastTwo(Converter):
    """Takes ^T for a matrix transpose, whatever the rank."""

    def permute(self, array: Array, order: Sequence[int]) -> Array:
        return array.swapaxes(-1, -2) if not order and array.ndim > 2 else super().permute(array, order)


@bug("axis-order", "permuted", "reordered")
class ConcatEndToEnd(Converter):
    """Joins the operands' memory, whatever the axis."""

    def concat(self, operands: list[Array], axis: int) -> Array:
        return np.concatenate(operands, None).reshape(super().concat(operands, axis).shape)


@bug("dtype", "cast_truncated")
class CastTruncates(Converter):
    """Makes bfloat16 by dropping the low half of a float32."""

    def cast(self, array: Array, dtype: str) -> Array:
        if dtype == "bfloat16" and array.dtype == np.float32:
            array = (array.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
        return super().cast(array, dtype)


@bug("dtype", "cast_ties")
class TiesRoundAway(Converter):
    """Makes bfloat16 by adding half a unit and truncating."""

    def cast(self, array: Array, dtype: str) -> Array:
        if dtype == "bfloat16" and array.dtype == np.float32:
            array = (array.view(np.uint32) + np.uint32(0x8000) & np.uint32(0xFFFF0000)).view(np.float32)
        return super().cast(array, dtype)


@bug("dtype", "cast_skipped")
class OnlyLastCast(Converter):
    """Drops a cast whose result is cast again."""

    def apply(self, step: Step, operands: list[Array], degrees: Degrees, position: int) -> list[Array]:
        again = any(s.op == "cast" and s.inputs == step.outputs for s in degrees.steps[position + 1 :])
        return operands if step.op == "cast" and again else super().apply(step, operands, degrees, position)


@bug("dtype", "special_values")
class SubnormalsFlushed(Converter):
    """Casts with subnormal results flushed to zero."""

    def cast(self, array: Array, dtype: str) -> Array:
        result = super().cast(array, dtype)
        if dtype != "float16":
            return result
        return np.where(np.abs(result) < 2.0**-14, np.copysign(np.float16(0), result), result)


@bug("dtype", "special_values", "cast_truncated")
class OverflowClamped(Converter):
    """Saturates at the largest float16."""

    def cast(self, array: Array, dtype: str) -> Array:
        return super().cast(np.clip(array, -65504, 65504) if dtype == "float16" else array, dtype)


@bug("statements", "other_tensor", "permuted", "reordered", "shifted", "cast_skipped")
class SourceHidesBinding(Converter):
    """Reads the source of a name, although the name was rebound."""

    def read(self, name: str, values: Values, sources: Values) -> Array | None:
        return sources[name] if name in sources else super().read(name, values, sources)


@bug("statements", "other_tensor", "permuted", "reordered", "shifted", "cast_skipped")
class FirstBindingWins(Converter):
    """Never rebinds a name that a statement has bound."""

    def run(self, degrees: Degrees, arrays: Mapping[str, Array], suffix: str) -> Values:
        self.bound: Values = {}
        return super().run(degrees, arrays, suffix)

    def bind(self, step: Step, results: Sequence[Array | None], values: Values) -> None:
        for name, result in zip(step.outputs, results, strict=True):
            values[name] = self.bound.setdefault(name, result)


@bug("ties")
class ReadingConsumes(Converter):
    """Pops each name that it reads, so that none can be read twice."""

    def bind(self, step: Step, results: Sequence[Array | None], values: Values) -> None:
        for name in step.inputs:
            values.pop(name, None)
        super().bind(step, results, values)


@bug("statements", "other_tensor")
class AddedFromSource(Converter):
    """Lets a source pass through to a target that was declared to have none."""

    def added(self, target: Target, arrays: Mapping[str, Array]) -> Array:
        return arrays.get(target.logical_tensor_id, super().added(target, arrays))


@bug("local-index", "reordered", "other_tensor", "shifted", "shard_order")
class StarSortedAsText(Converter):
    """Lists the keys that * matches with 10 before 2."""

    def steps(self, document: ReshardDocument, sources: list[str], targets: list[str]) -> Sequence[Step]:
        return [
            msgspec.structs.replace(
                step, inputs=tuple(sorted(step.inputs)), outputs=tuple(sorted(step.outputs))
            )
            if "*" in document.statements[step.statement]
            else step
            for step in super().steps(document, sources, targets)
        ]


@bug("local-index", "other_tensor")
class LayersSortedAsText(Converter):
    """Expands a placeholder with layer 10 before layer 9."""

    def steps(self, document: ReshardDocument, sources: list[str], targets: list[str]) -> Sequence[Step]:
        steps = super().steps(document, sources, targets)
        if any("$LAYER_ID_OFFSET" in statement for statement in document.statements):
            return sorted(steps, key=lambda step: (step.statement, step.inputs))
        return steps


@bug("statements", "permuted")
class ReverseKeepsOrder(Converter):
    """In reverse, swaps the sides but runs the statements from first to last."""

    def steps(self, document: ReshardDocument, sources: list[str], targets: list[str]) -> Sequence[Step]:
        return sorted(super().steps(document, sources, targets), key=lambda step: step.statement)


@bug("axis-order", "permuted")
class ReverseKeepsPermutation(Converter):
    """In reverse, applies a permutation instead of its inverse."""

    def steps(self, document: ReshardDocument, sources: list[str], targets: list[str]) -> Sequence[Step]:
        return [
            msgspec.structs.replace(step, permutation=tuple(np.argsort(step.permutation).tolist()))
            if document.reverse and step.permutation
            else step
            for step in super().steps(document, sources, targets)
        ]


@bug("statements", "permuted", "reordered")
class MomentsPassThrough(Converter):
    """Converts a weight that keeps its name, and leaves its optimizer state as it was."""

    def run(self, degrees: Degrees, arrays: Mapping[str, Array], suffix: str) -> Values:
        stored = {
            split_key(key)[0]: array for key, array in arrays.items() if suffix and key.endswith(suffix)
        }
        return super().run(degrees, arrays, suffix) | stored


@bug("validation")
class BadStatementSkipped(Converter):
    """Goes on past a statement that does not parse."""

    def steps(self, document: ReshardDocument, sources: list[str], targets: list[str]) -> Sequence[Step]:
        kept = []
        for statement in document.statements:
            with suppress(Refusal):
                parse_statement(statement)
                kept.append(statement)
        return super().steps(replace(document, statements=tuple(kept)), sources, targets)


@bug("validation")
class UnknownNameSkipped(Converter):
    """Takes a name that does not exist for a tensor that this checkpoint happens to lack."""

    def read(self, name: str, values: Values, sources: Values) -> Array | None:
        return values.get(name)


@bug("validation")
class ConcatCutsToFirst(Converter):
    """Takes the extents off the axis from the first operand, and does not look at the others'."""

    def concat(self, operands: list[Array], axis: int) -> Array:
        index = tuple(slice(None if n == axis else size) for n, size in enumerate(operands[0].shape))
        return super().concat([operand[index[: operand.ndim]] for operand in operands], axis)


@bug("validation")
class ConcatCastsToFirst(Converter):
    """Copies each operand into a buffer of the first one's dtype."""

    def concat(self, operands: list[Array], axis: int) -> Array:
        return super().concat([self.cast(operand, operands[0].dtype.name) for operand in operands], axis)


@bug("validation")
class SplitDropsRemainder(Converter):
    """Rounds the extent of the parts down."""

    def split(self, array: Array, axis: int, count: int) -> list[Array]:
        if axis < array.ndim:
            array = array.take(range(array.shape[axis] // count * count), axis)
        return super().split(array, axis, count)


@bug("axis-order")
class TargetReshaped(Converter):
    """Compares only the number of elements with the target's, which hides a forgotten ^T."""

    def fitted(self, value: Array, target: Target) -> Array:
        return value.reshape(target.global_shape) if value.size == np.prod(target.global_shape) else value


@bug("dtype")
class DtypeMatchedBySubstring(Converter):
    """Finds float16 in the name bfloat16, and copies the bits."""

    def fitted(self, value: Array, target: Target) -> Array:
        return value.view(NUMPY[target.dtype]) if value.dtype.name == "b" + target.dtype else value
