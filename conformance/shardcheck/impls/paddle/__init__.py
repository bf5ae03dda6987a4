"""Paddle: its `AOAEngine` for `plan`, and its `load_state_dict` for `reshard`."""

import gc
import logging
import pickle
from collections.abc import Mapping
from typing import Any

import paddle
from paddle.distributed.flex_checkpoint.aoa.aoa_engine import SUPPORTED_DTYPES, AOAEngine
from paddle.distributed.flex_checkpoint.dcp import load_state_dict as loader
from paddle.distributed.flex_checkpoint.dcp.sharded_weight import ShardedWeightDesc

from shardcheck.contract.errors import Refusal, Unsupported, refusing
from shardcheck.impls.paddle.checkpoints import from_paddle, save, sharded_weight
from shardcheck.kit.padding import destination, padded
from shardcheck.kit.request import Request
from shardcheck.layouts.fragments import Target, parse
from shardcheck.statements.plans import PlanDocument, PlanEntry, Slice, TableRow, plans_as_facts
from shardcheck.statements.tables import split_key
from shardcheck.tensors.boxes import Box

# What Paddle's own checks raise. None of them raises KeyError, so one of those is a crash.
_REFUSALS = (AssertionError, ValueError, SyntaxError, RuntimeError)


class Paddle:
    version = paddle.__version__

    def __init__(self) -> None:
        # Each load ends in a full garbage collection, and logs every step.
        gc.freeze()
        loader.logger.setLevel(logging.ERROR)

    def plan(self, request: Request) -> dict[str, Any]:
        config = _aoa_config(request)
        try:
            document = parse(request.document, PlanDocument)
        except Refusal as refusal:
            raise Unsupported("the request is malformed, and Paddle is not given it") from refusal
        targets = document.target_tensors
        if any(query.key not in targets for query in document.queries):
            raise Unsupported("Paddle cannot be asked for a key without its shape and dtype")
        with refusing(*_REFUSALS):
            engine = AOAEngine(config, _shard_info(document.source_tensors), _shard_info(targets))
            found = {
                q.id: engine.find_shard_sources(_desc(q.key, targets[q.key], q.box)) for q in document.queries
            }
        return plans_as_facts({query: list(map(_entry, entries)) for query, entries in found.items()})

    def reshard(self, request: Request) -> dict[str, Any]:
        config = _aoa_config(request) if request.statements else None
        source = request.read_source(sees={"files", "file_list", "boxes", "replicas", "targets"})
        added = {step.outputs[0] for step in request.steps if step.op == "add"} if _parses(request) else set()
        state = {}
        for name, target in _whole_targets(request).items():
            array = destination(target)
            # Paddle leaves an added tensor as its caller initialised it.
            if split_key(name)[0] in added:
                array[...] = 0
            state[name] = sharded_weight(target, array)
        folder = request.output / "paddle"
        source.spoil(save(source, folder))
        # A load that fails leaves its checkpoint's metadata behind for the next one.
        loader._metadata_manager.clear()
        loader.PATH_TO_CHECKPOINT_FILES.clear()
        with refusing(*_REFUSALS, pickle.UnpicklingError, EOFError):
            paddle.distributed.load_state_dict(state, str(folder), aoa_config=config)
        return {
            target.payload_key: padded(target, from_paddle(state[target.logical_tensor_id].local_tensor))
            for target in request.targets
        }


def _parses(request: Request) -> bool:
    return "steps" in request.document


def _aoa_config(request: Request) -> dict[str, Any]:
    for step in request.steps if _parses(request) else ():
        if step.op == "fused_qkv_tp":
            raise Unsupported("Paddle has no fused_qkv_tp")
        if step.dtype not in (None, *SUPPORTED_DTYPES):
            raise Unsupported(f"Paddle's statements cast only to {', '.join(SUPPORTED_DTYPES)}")
    return {
        "aoa_statements": list(request.statements),
        "aoa_config_reverse": request.reverse,
        "enable_traceback": False,
    }


def _whole_targets(request: Request) -> dict[str, Target]:
    """One for each tensor."""
    targets: dict[str, Target] = {}
    for target in request.targets:
        if target.flat_range or target.box != Box.whole(target.global_shape):
            raise Unsupported("in one process, Paddle loads only whole tensors")
        first = targets.setdefault(target.logical_tensor_id, target)
        if (first.global_shape, first.dtype) != (target.global_shape, target.dtype):
            raise Unsupported("targets of one tensor disagree, and a state dict has room for one")
    if not targets:
        raise Unsupported("there is nothing for Paddle to load")
    return targets


def _shard_info(table: Mapping[str, TableRow]) -> dict[str, list[Any]]:
    return {
        key: [
            _desc(key, row, box)
            for box in [Box(s.offset, s.extent) for s in row.shards] or [Box.whole(row.shape)]
        ]
        for key, row in table.items()
    }


def _desc(key: str, row: TableRow, box: Box) -> Any:
    return ShardedWeightDesc(key, box.extent, row.shape, box.offset, row.dtype)


def _entry(mapping: Any) -> PlanEntry:
    target, source = (
        Slice(d.key, d.global_offset, d.local_shape) for d in (mapping.target_slice, mapping.source_slice)
    )
    return PlanEntry(target, source, mapping.postprocess_list)
