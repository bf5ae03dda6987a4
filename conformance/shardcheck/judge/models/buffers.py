"""An engine's own buffers, such as RoPE's tables, after it slept. Only the engine knows what they should be.

So an answer has each twice: as `fresh/NAME` from an engine that never slept, and as `woken/NAME`.
"""

import re
from dataclasses import replace

from shardcheck.compare.causes import CAUSES
from shardcheck.compare.name_patterns import exactly
from shardcheck.compare.numbers import same
from shardcheck.fixtures.saving import Found
from shardcheck.judge.outcome import Outcome
from shardcheck.tensors.dtypes import Array

_BUFFER = re.compile(r"(rank\d+/)?(fresh|woken)/(.+)")


def apart(found: Found) -> tuple[Found, dict[str, list[Array]]]:
    """The answer without its buffers, and the one or two values that it has of each."""
    tensors, buffers = dict(found.tensors), dict[str, list[Array]]()
    for name in found.tensors:
        if parts := _BUFFER.fullmatch(name):
            buffers.setdefault(f"{parts[1] or ''}{parts[3]}", []).append(tensors.pop(name))
    return replace(found, tensors=tensors), buffers


def lost_in_sleep(buffers: dict[str, list[Array]]) -> Outcome | None:
    if not (lost := [name for name, both in buffers.items() if len(both) != 2 or not same(*both)]):
        return None
    message = f"after sleep, wake and a load, buffers are not what a fresh load gives: {exactly(lost)}"
    return Outcome("wrong", f"{message}\nlikely cause: {CAUSES['lost_in_sleep']}", "lost_in_sleep")
