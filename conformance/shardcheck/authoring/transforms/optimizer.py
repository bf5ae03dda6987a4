"""Optimizer state goes wherever its weight's elements go."""

from collections.abc import Mapping

import numpy as np

from shardcheck.authoring.transforms.companions import Followers
from shardcheck.authoring.transforms.degrees import Degrees
from shardcheck.authoring.transforms.running import run
from shardcheck.contract.errors import Refusal
from shardcheck.statements import Program
from shardcheck.statements.tables import COUNTER_SUFFIXES, STATE_SUFFIXES, SUFFIXES, split_key
from shardcheck.tensors.dtypes import Array


def with_optimizer_state(
    program: Program, arrays: Mapping[str, Array], degrees: Degrees, followers: Followers
) -> dict[str, Array]:
    """Like `run`, but with a key for each suffix that all of a binding's sources have."""
    # A weight that is not stored takes after its state.
    weights: dict[str, Array] = {}
    for suffix in ("", *STATE_SUFFIXES):
        for key in (key for key in arrays if split_key(key)[1] == suffix):
            weights.setdefault(split_key(key)[0], arrays[key])
    # Number all elements from 1 and see where the numbers go. A removed element becomes 0.
    stops = np.cumsum([weight.size for weight in weights.values()], dtype=int) + 1
    numbers = {
        name: np.arange(stop - weight.size, stop).reshape(weight.shape)
        for (name, weight), stop in zip(weights.items(), stops, strict=True)
    }
    moved = run(program, numbers, degrees, casts=False)
    has_weights = any(name in arrays for name in weights)
    values = run(program, weights, degrees, followers=followers) if has_weights else {}
    names, made = list(weights), {}
    for name, places in moved.items():
        origins = [names[n] for n in np.unique(np.searchsorted(stops, places[places > 0], side="right"))]
        if name in values and all(origin in arrays for origin in origins):
            made[name] = values[name]
        for suffix in SUFFIXES:
            if origins and all(origin + suffix in arrays for origin in origins):
                states = {origin: arrays[origin + suffix] for origin in origins}
                if suffix not in COUNTER_SUFFIXES:
                    made[name + suffix] = _gather(places, states, numbers)
                    continue
                made[name + suffix] = states[origins[0]]
                if len({state.tobytes() for state in states.values()}) > 1:
                    degrees.open_points.add(f"the sources of {name + suffix!r} differ")
    if any(step.op == "cast" and _has_state(step.outputs[0], made) for step in program.steps):
        degrees.open_points.add("a weight that has optimizer state is cast")
    return made


def _has_state(name: str, made: Mapping[str, Array]) -> bool:
    return any(name + suffix in made for suffix in STATE_SUFFIXES)


def _gather(places: Array, states: Mapping[str, Array], numbers: Mapping[str, Array]) -> Array:
    if len({state.dtype for state in states.values()}) > 1:
        raise Refusal(f"the optimizer state of {', '.join(states)} differs in dtype", "dtype_mismatch")
    result = np.zeros(places.shape, next(iter(states.values())).dtype)
    for name, state in states.items():
        if state.shape != numbers[name].shape:
            raise Refusal(f"{name!r} and its optimizer state differ in shape", "shape_mismatch")
        own = np.isin(places, numbers[name])
        result[own] = state.reshape(-1)[places[own] - numbers[name].min()]
    return result
