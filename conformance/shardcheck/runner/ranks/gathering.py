"""Making one answer of the ranks' answers."""

import shutil
from pathlib import Path
from typing import Any

from shardcheck.contract.operations import RESULT_FILE
from shardcheck.contract.protocol import Reply
from shardcheck.forms.conversion import Side, by_rank, conversion_of, of_rank
from shardcheck.tensors import tensorfile
from shardcheck.tensors.digests import describe
from shardcheck.tensors.dtypes import Array


def gather(replies: dict[int, Reply], outputs: list[Path], output: Path) -> Reply:
    tensors: dict[str, Array] = {}
    facts: dict[str, Any] = {}
    for rank, folder in enumerate(outputs):
        facts = (replies[rank].facts or {}) | facts
        for path in folder.iterdir():
            if path.name != RESULT_FILE:
                shutil.copyfile(path, output / path.name)
                continue
            _merge(tensors, tensorfile.decode(path.read_bytes()), rank)
    (output / RESULT_FILE).write_bytes(tensorfile.encode(tensors))
    return Reply("ok", facts=facts)


def gather_model(document: Any, replies: dict[int, Reply], outputs: list[Path], output: Path) -> Reply:
    """A rank may have nothing to add."""
    target = conversion_of(document).target
    said = [replies[rank].facts or {} for rank in range(len(outputs))]
    tensors: dict[str, Array] = {}
    ways = {("path", facts["path"]) for facts in said if "path" in facts}
    for rank, facts in enumerate(said):
        if "held" in facts and (held := tensorfile.decode((outputs[rank] / RESULT_FILE).read_bytes())):
            own = _own_tensors(held, facts["held"], target)
            _merge(tensors, by_rank({rank: own}) if own else held, rank)
            ways.add(("held", "ranks" if own else facts["held"]))
    if len(ways) > 1:
        return Reply("error", "the ranks returned different paths, or different kinds of answer")
    if tensors:
        (output / RESULT_FILE).write_bytes(tensorfile.encode(tensors))
    changed = sorted({name for facts in said for name in facts.get("changed", ())})
    return Reply("ok", facts=dict(ways) | ({"changed": changed} if changed else {}))


def _own_tensors(held: dict[str, Array], how: str, target: Side) -> dict[str, Array] | None:
    """If the target is only each rank's tensors, a dict is the rank's own, as is a list of its stages."""
    if target.holding.whole is not None or len(target.holding.ranks) == 1:
        return None
    if how == "whole":
        return held
    count = target.form.settings.get("vpp", 1)
    stages = [of_rank(held, number) for number in range(count)]
    if sum(map(len, stages)) < len(held) or any("/model0." in name for name in held):
        return None
    return {
        f"model{n}." * (count > 1) + name: one
        for n, stage in enumerate(stages)
        for name, one in stage.items()
    }


def _merge(tensors: dict[str, Array], more: dict[str, Array], rank: int) -> None:
    """Where ranks disagree on a name, both tensors are kept, so that the answer is judged wrong."""
    for name, tensor in more.items():
        if describe(tensors.setdefault(name, tensor)) != describe(tensor):
            tensors[f"{name} (different, from rank {rank})"] = tensor
