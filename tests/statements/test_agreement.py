"""The oracle and the reference, which share only the parser, against each other."""

import os
import random

import numpy as np
import pytest

from shardcheck.authoring import transforms
from shardcheck.authoring.tensors import infos
from shardcheck.authoring.transforms import evaluate
from shardcheck.contract.errors import Refusal
from shardcheck.impls.reference import Reference
from shardcheck.layouts.layout import Layout
from shardcheck.reference.transforms import Planner, output_tensors
from shardcheck.statements import Sharded
from shardcheck.tensors.boxes import Box
from tests.helpers import cases_of, outcomes
from tests.statements.programs import random_recipe

pytestmark = pytest.mark.filterwarnings("ignore:.*matches no tensor")

PROGRAMS = int(os.environ.get("SHARDCHECK_RANDOM_PROGRAMS", "80"))
NAMES = ["a", "b", "t", "u"]
QKV = "num_heads=2, num_key_value_groups=1"
FORMS = [
    *["{} -> {}", "{}^T -> {}", "{} -> {}, permute='[1, 0]'", "{} -> _", "{} -> {}, fused_ffn"],
    *[
        "{}, {} -> {}, axis=1",
        "{} -> {}, {}, axis=0",
        "{} -> {}, {}, fused_ffn",
        "{}, {} -> {}, fused_ffn, axis=0",
    ],
    f"{{}} -> {{}}, fused_qkv_tp, {QKV}",
    f"{{}} -> {{}}, {{}}, {{}}, fused_qkv_old, {QKV}",
]


@pytest.mark.parametrize("operation", ["reshard", "plan"])
def test_on_random_valid_programs(operation):
    cases = [case for seed in range(PROGRAMS) for case in cases_of(random_recipe(seed, operation))]
    assert {name: o.message for name, o in outcomes(Reference, cases).items() if o.verdict != "pass"} == {}
    met = {feature for case in cases for feature in case.features}
    assert met >= {"reverse", "fused_qkv", "fused_qkv_old", "fused_ffn", "optimizer_suffixes", "placeholders"}


def test_on_arbitrary_programs_both_refuse_or_both_give_the_same():
    """These reach what no case grades: forks, removals, and shards on another axis."""
    arrays = {"a": np.arange(1, 65).reshape(8, 8), "b": np.arange(65, 129).reshape(8, 8)}
    sources = {"a": _halved((8, 8), 1), "b": _halved((8, 8), 0)}
    rng, answered = random.Random(0), 0
    for _ in range(25 * PROGRAMS):
        statements = [rng.choice(FORMS).format(*rng.choices(NAMES, k=4)) for _ in range(rng.randint(1, 4))]
        outputs = _or_none(output_tensors, statements, sources)
        assert outputs == _or_none(_output_infos, statements, arrays, sources), statements
        if not outputs:
            continue
        targets = {key: _halved(info.shape, rng.randrange(2)) for key, info in outputs.items()}
        planner = _or_none(Planner, statements, sources, targets)
        made = _or_none(evaluate, statements, arrays, sources, targets)
        fits = made and all(made.tensors[key].shape == row.shape for key, row in targets.items())
        assert bool(planner) == bool(fits), statements
        for key in targets if planner else ():
            result = np.zeros(targets[key].shape, int)
            for entry in planner.plan(key):
                piece = arrays[entry.source][entry.source_box.selector]
                result[entry.target_box.selector] = piece.T if len(entry.operations) % 2 else piece
            assert result.tolist() == made.tensors[key].tolist(), statements
            answered += 1
    assert answered > 500


def _output_infos(statements, arrays, sources):
    return infos(transforms.outputs(statements, arrays, Layout(), sources=sources).tensors)


def _halved(shape, axis):
    extent = tuple(max(size // 2, 1) if n == axis else size for n, size in enumerate(shape))
    second = tuple(size - length for size, length in zip(shape, extent, strict=True))
    return Sharded(shape, "int64", [Box((0, 0), extent), Box(second, extent)])


def _or_none(function, *arguments):
    try:
        return function(*arguments)
    except Refusal:
        return None
