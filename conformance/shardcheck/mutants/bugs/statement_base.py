"""A right implementation of statements, with a method for each place where a mistake can be made."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardcheck import reference
from shardcheck.authoring import oracle
from shardcheck.authoring.transforms import arithmetic, cast, table_of
from shardcheck.authoring.transforms.degrees import Degrees
from shardcheck.contract.errors import Refusal
from shardcheck.kit.request import Request
from shardcheck.layouts.fragments import ReshardDocument, Target, parse
from shardcheck.layouts.records import record
from shardcheck.reference.execution import whole
from shardcheck.reference.integrity import load_payloads, read_files
from shardcheck.reference.validation import check_manifest, check_target
from shardcheck.statements import Step, expand
from shardcheck.statements.tables import COUNTER_SUFFIXES, split_key
from shardcheck.tensors.arrays import to_numpy
from shardcheck.tensors.boxes import TensorInfo
from shardcheck.tensors.dtypes import NUMPY, Array, dtype_of

# By name. None for optimizer state that a name does not have.
Values = dict[str, Array | None]


def checked_tensors(request: Request, document: ReshardDocument) -> dict[str, Array]:
    tensors = check_manifest(document)
    payloads = load_payloads(read_files(request.root, document.files), tensors)
    return {name: to_numpy(whole(tensor, payloads)) for name, tensor in tensors.items()}


class Converter:
    """Gathers whole tensors, converts them, and cuts the targets."""

    def reshard(self, request: Request) -> Mapping[str, Any]:
        document = parse(request.document, ReshardDocument)
        if not document.statements:
            return reference.reshard(request)
        arrays = checked_tensors(request, document)
        sources, targets = (table_of(request.document[side]) for side in ("fragments", "targets"))
        steps = self.steps(document, list(sources), list(targets))
        moves = [step for step in steps if step.inputs and step.outputs]
        degrees = Degrees(moves, sources, {split_key(key)[0] for key in targets}, targets, set())
        runs = {
            suffix: self.run(degrees, arrays, suffix) for suffix in {split_key(key)[1] for key in targets}
        }
        added = {step.outputs[0] for step in steps if step.op == "add"}
        added -= {name for step in moves for name in step.outputs}
        answer = {}
        for target in document.targets:
            name, suffix = split_key(target.logical_tensor_id)
            value = self.added(target, arrays) if name in added else runs[suffix].get(name)
            if value is None:
                raise Refusal(f"nothing makes {target.logical_tensor_id!r}", "missing_tensor")
            value = self.fitted(value, target)
            check_target(target, TensorInfo(value.shape, dtype_of(value)))
            answer[target.payload_key] = oracle.cut_target(value, record(target))
        return answer

    def steps(self, document: ReshardDocument, sources: list[str], targets: list[str]) -> Sequence[Step]:
        return expand(document.statements, sources, targets, document.reverse).steps

    def run(self, degrees: Degrees, arrays: Mapping[str, Array], suffix: str) -> Values:
        sources = {name: arrays.get(name + suffix) for name, _ in map(split_key, arrays)}
        values = dict(sources)
        for position, step in enumerate(degrees.steps):
            found = [self.read(name, values, sources) for name in step.inputs]
            operands = [operand for operand in found if operand is not None]
            if len(operands) < len(found) or suffix in COUNTER_SUFFIXES or (suffix and step.op == "cast"):
                same = operands[0] if len(operands) == len(found) else None
                self.bind(step, [same] * len(step.outputs), values)
            else:
                self.bind(step, self.apply(step, operands, degrees, position), values)
        return values

    def read(self, name: str, values: Values, sources: Values) -> Array | None:
        if name not in values:
            raise Refusal(f"there is no {name!r}", "invalid_statement")
        return values[name]

    def bind(self, step: Step, results: Sequence[Array | None], values: Values) -> None:
        values.update(zip(step.outputs, results, strict=True))

    def apply(self, step: Step, operands: list[Array], degrees: Degrees, position: int) -> list[Array]:
        first, axis = operands[0], step.axis or 0
        match step.op:
            case "rename":
                return operands
            case "concat":
                return [self.concat(operands, axis)]
            case "split":
                return self.split(first, axis, len(step.outputs))
            case "permute":
                return [self.permute(first, step.permutation or ())]
            case "cast":
                return [self.cast(first, str(step.dtype))]
        if axis >= first.ndim:
            raise Refusal(f"there is no axis {axis}", "shape_mismatch")
        if step.op == "fused_qkv":
            return self.fuse(step, operands, axis, self.groups(step), self.groups(step))
        ts = degrees.of_input(position, axis, first.ndim) if len(step.inputs) == 1 else 1
        td = degrees.of_output(position, axis, first.ndim) if len(step.outputs) == 1 else 1
        return self.fuse(step, operands, axis, ts, td)

    def concat(self, operands: list[Array], axis: int) -> Array:
        return arithmetic.join(operands, axis)

    def split(self, array: Array, axis: int, count: int) -> list[Array]:
        return arithmetic.divide(array, axis, [1] * count)

    def permute(self, array: Array, order: Sequence[int]) -> Array:
        return arithmetic.permute(array, order)

    def cast(self, array: Array, dtype: str) -> Array:
        return cast(array, dtype)

    def groups(self, step: Step) -> int:
        return step.num_key_value_groups or 1

    def fuse(self, step: Step, operands: list[Array], axis: int, ts: int, td: int) -> list[Array]:
        return arithmetic.fuse(step, operands, axis, ts, td)

    def added(self, target: Target, arrays: Mapping[str, Array]) -> Array:
        return np.zeros(target.global_shape, NUMPY[target.dtype])

    def fitted(self, value: Array, target: Target) -> Array:
        """The value as it is compared with its target."""
        return value
