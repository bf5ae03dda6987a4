"""Every tensor that a target may name, once the statements have run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardcheck.authoring.tensors import MAX_ELEMENTS
from shardcheck.authoring.transforms.companions import Followers
from shardcheck.authoring.transforms.degrees import Degrees
from shardcheck.authoring.transforms.optimizer import with_optimizer_state
from shardcheck.authoring.transforms.running import run
from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import suggestion
from shardcheck.layouts.companion_rules import Attached, CompanionRule
from shardcheck.layouts.layout import Layout
from shardcheck.statements import Program, Sharded, expand
from shardcheck.statements.tables import split_key
from shardcheck.tensors.dtypes import NUMPY, Array


@dataclass
class Evaluation:
    tensors: dict[str, Array]
    # Why no case may be graded on this: each is a point that the rules leave open.
    open_points: set[str]
    # The tensors that are companions.
    attached: dict[str, Attached]


def evaluate(
    statements: Sequence[str],
    arrays: Mapping[str, Array],
    sources: Mapping[str, Sharded],
    targets: Mapping[str, Sharded],
    reverse: bool = False,
    followers: Followers | None = None,
) -> Evaluation:
    """Does not compare the results with the targets' shapes and dtypes. Raises `Refusal`."""
    program = expand(statements, arrays, targets, reverse)
    evaluation = _evaluate(program, arrays, sources, targets, targets, followers or Followers((), {}))
    bound = {name for step in program.steps if step.inputs for name in step.outputs}
    added = {name for step in program.steps if step.op == "add" for name in step.outputs} - bound
    for key, (shape, dtype, _) in targets.items():
        if split_key(key)[0] in added and np.prod(shape, dtype=float) <= MAX_ELEMENTS:
            evaluation.tensors[key] = np.zeros(shape, NUMPY[dtype])
    return evaluation


def outputs(
    statements: Sequence[str],
    arrays: Mapping[str, Array],
    layout: Layout,
    reverse: bool = False,
    sources: Mapping[str, Sharded] | None = None,
    keys: Sequence[str] | None = None,
    companions: Sequence[CompanionRule] = (),
) -> Evaluation:
    """The tensors that the target `layout` is to be applied to: `keys`, or else all that nothing reads.

    `sources` gives the source shards, if a fused source has any. Raises `Refusal`.
    """
    program = expand(statements, arrays, keys, reverse)
    names = _never_read(program, arrays) if keys is None else keys
    followers = Followers(companions, arrays)
    made = _evaluate(program, arrays, sources or {}, names, layout, followers)
    tensors, weights = made.tensors, {key: each.weight for key, each in made.attached.items()}
    if keys is None:
        for name in names:
            for rule in followers.held.get(name, ()):
                key = rule.key(name)
                if key is None or (key in names and key not in followers.stored):
                    raise Refusal(f"the companion {rule.name!r} of {name!r} has no name", "invalid_statement")
        keys = [key for key in tensors if weights.get(key, split_key(key)[0]) in names]
    for key in keys:
        if key not in tensors:
            raise Refusal(f"there is no tensor {key!r}{suggestion(key, tensors)}", "missing_tensor")
    return replace(made, tensors={key: tensors[key] for key in keys})


def _never_read(program: Program, arrays: Mapping[str, Array]) -> set[str]:
    names = {split_key(key)[0] for key in arrays}
    names -= {step.inputs[0] for step in program.steps if step.op == "remove"}
    for step in program.steps:
        if step.op not in ("add", "remove"):
            names = names.difference(step.inputs).union(step.outputs)
    return names


def _evaluate(
    program: Program,
    arrays: Mapping[str, Array],
    sources: Mapping[str, Sharded],
    target_keys: Collection[str],
    targets: Mapping[str, Sharded] | Layout,
    followers: Followers,
) -> Evaluation:
    for step in program.steps if followers.stored else ():
        if named := followers.stored.keys() & {*step.inputs, *step.outputs}:
            raise program.refusal(step, f"{min(named)!r} is a companion", name=min(named))
    target_names = {split_key(key)[0] for key in target_keys}
    steps = [step for step in program.steps if step.inputs and step.outputs]
    degrees = Degrees(steps, sources, target_names, targets, set())
    if any(split_key(key)[1] for key in arrays):
        made = with_optimizer_state(program, arrays, degrees, followers)
    else:
        made = run(program, arrays, degrees, followers=followers)
    read = {name for step in steps for name in step.inputs}
    bound = {name for step in steps for name in step.outputs}
    removed = {step.inputs[0] for step in program.steps if step.op == "remove"}
    kept = {}
    for key, array in arrays.items():
        name = followers.stored[key].weight if key in followers.stored else split_key(key)[0]
        if name in removed and (name in read or name in target_names - bound):
            degrees.open_points.add(f"{name!r} is removed, but also used")
        if name not in bound:
            kept[key] = np.zeros_like(array) if name in removed else array
    attached = {key: each for key, each in followers.stored.items() if key in kept}
    for key, (each, array) in followers.named(bound).items():
        attached[key], made[key] = each, array
    return Evaluation(kept | made, degrees.open_points | followers.open_points, attached)
