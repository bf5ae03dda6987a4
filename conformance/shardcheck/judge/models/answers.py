"""Finding a converter's answer, in memory or on disk."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import BadOutput
from shardcheck.contract.operations import RESULT_FILE
from shardcheck.fixtures.saving import Found, fixture_of
from shardcheck.forms.conversion import Side, by_rank, of_rank
from shardcheck.judge.answers.files import read_result
from shardcheck.judge.models.foreign import needs_engine, refuse_foreign
from shardcheck.judge.outcome import NoAnswer, WrongAnswer
from shardcheck.systems.hf.loading import RECOMPUTED


def answer_path(output: Path, facts: Mapping[str, Any]) -> Path:
    path = output / (RESULT_FILE if "held" in facts else str(facts.get("path", "")))
    if not (path.is_file() or (path.is_dir() and any(path.iterdir()))):
        raise NoAnswer("ended without an error, but returned no tensors and wrote nothing")
    return path


def read_answer(target: Side, output: Path, facts: Mapping[str, Any]) -> Found:
    """Whole tensors only if the target has them."""
    path, holding = answer_path(output, facts), target.holding
    everyone = range(len(holding.ranks))
    try:
        if "held" in facts:
            found = Found(read_result(output), everyone if facts["held"] == "ranks" else None)
        else:
            found = fixture_of(target).read(path, target)
    except BadOutput as error:
        if target.form.name != "any":
            refuse_foreign(path)
        # A scratch folder's name would make each run's message differ.
        raise WrongAnswer(re.sub(re.escape(str(path)) + "/?", "output/", str(error))) from error
    if target.form.name == "any" and not found.tensors and "held" not in facts:
        needs_engine(path)
    if found.ranks is None and holding.whole is None:
        if len(everyone) > 1:
            raise WrongAnswer(
                f"gave whole tensors; {target.form} needs a dict for each of {len(everyone)} ranks"
            )
        return replace(found, tensors=by_rank([found.tensors]), ranks=everyone)
    # The one rank of a folder that is not cut has the whole tensors, under any of their names.
    if found.ranks is not None and holding.also is not None:
        whole = of_rank(found.tensors, 0)
        if len(whole) == len(found.tensors):
            found = replace(found, tensors=whole, ranks=None)
    if found.ranks is None and holding.also is not None:
        known = holding.also.keys() | (holding.whole or {})
        read = {n: array for n, array in found.tensors.items() if n in known or not RECOMPUTED.fullmatch(n)}
        return replace(found, tensors=read)
    return found
