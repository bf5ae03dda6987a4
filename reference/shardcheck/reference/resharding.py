"""The `reshard` operation."""

import math

import torch

from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.contract.operations import RawRequest
from shardcheck.layouts.fragments import ReshardDocument, parse
from shardcheck.reference.execution import execute
from shardcheck.reference.integrity import load_payloads, read_files
from shardcheck.reference.planning import plan_targets
from shardcheck.reference.validation import check_manifest
from shardcheck.tensors.dtypes import itemsize


def reshard(request: RawRequest) -> dict[str, torch.Tensor]:
    """One tensor for each target, by `payload_key`. Raises `Refusal`."""
    document = parse(request.document, ReshardDocument)
    tensors = check_manifest(document)
    plans = plan_targets(
        tensors, document.targets, document.statements, document.reverse, document.companions
    )
    size = sum(math.prod(target.padded_shape) * itemsize(target.dtype) for target in document.targets)
    if size > limits.MAX_IN_MEMORY_BYTES:
        raise Refusal(
            f"the targets take {size} bytes; the limit is {limits.MAX_IN_MEMORY_BYTES}", "limit_exceeded"
        )
    payloads = load_payloads(read_files(request.root, document.files), tensors)
    return {plan.target.payload_key: execute(plan, payloads) for plan in plans}
