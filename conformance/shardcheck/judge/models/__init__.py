"""Judging a converted model. docs/reference/models.md has the rules."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardcheck.corpus.case import Case
from shardcheck.fixtures.saving import Found
from shardcheck.forms.conversion import Conversion, conversion_of
from shardcheck.judge.models import mtp
from shardcheck.judge.models.accessories import judge_accessories
from shardcheck.judge.models.adapters import adapter_difference
from shardcheck.judge.models.answers import answer_path, read_answer
from shardcheck.judge.models.buffers import apart, lost_in_sleep
from shardcheck.judge.models.comparing import compare
from shardcheck.judge.models.configs import config_difference, without_quantisers_extras
from shardcheck.judge.models.explaining import explain, explain_changed_source
from shardcheck.judge.models.freedoms import with_freedoms
from shardcheck.judge.models.mapped import judge_any
from shardcheck.judge.models.quantisers import judge_quantised
from shardcheck.judge.outcome import Outcome


def judge_model(case: Case, output: Path, facts: Mapping[str, Any]) -> Outcome:
    """Of an implementation that said ok. Raises `NoAnswer` or `WrongAnswer`."""
    if changed := facts.get("changed"):
        return explain_changed_source([*map(str, changed)])
    if case.codes:
        answer_path(output, facts)
        return Outcome("accepted", f"answered input that must be refused ({' or '.join(case.codes)})")
    conversion = conversion_of(case.request)
    found = read_answer(conversion.target, output, facts)
    sleeps = case.request.get("sleep")
    found, buffers = apart(found) if sleeps else (found, {})
    if conversion.target.form.name == "any":
        outcome = judge_any(case, conversion, found)
        return outcome if outcome.failed else lost_in_sleep(buffers) or outcome
    if conversion.quantises:
        return _judge_quantiser(case, conversion, found, answer_path(output, facts))
    faults = compare(case, conversion, found)
    holding = conversion.target.holding
    if faults and (holding.refit or holding.padding_is_free or holding.unjudged):
        case, conversion, found = with_freedoms(case, conversion, found)
        faults = compare(case, conversion, found)
    faults = without_quantisers_extras(conversion.target.model, faults)
    if faults := mtp.unexcused(case, conversion.target, found, faults):
        return explain(case, conversion, faults, found.tensors)
    if lost := lost_in_sleep(buffers):
        return lost
    if dropped := mtp.undeclared_loss(case, conversion.target, found):
        return Outcome("wrong", dropped, "dropped")
    if found.config is not None and (difference := config_difference(conversion, found)):
        return Outcome("wrong", f"config.json describes another model: {difference}", "config_changed")
    if found.adapter_config is not None and (
        difference := adapter_difference(conversion.target.model, found.adapter_config)
    ):
        return Outcome(
            "wrong", f"adapter_config.json describes another adapter: {difference}", "config_changed"
        )
    accessories = judge_accessories(case, conversion, answer_path(output, facts), found.config)
    return _passed(conversion, found, {**accessories, **({"the buffers": bool(buffers)} if sleeps else {})})


def _judge_quantiser(case: Case, conversion: Conversion, found: Found, path: Path) -> Outcome:
    if isinstance(judged := judge_quantised(case, conversion, found), Outcome):
        return judged
    chosen = replace(conversion, target=replace(conversion.target, model=judged[0]))
    if found.config is not None and (difference := config_difference(chosen, found)):
        return Outcome("wrong", f"config.json describes another model: {difference}", "config_changed")
    passed = _passed(conversion, found, judge_accessories(case, chosen, path, found.config))
    return replace(passed, not_judged=[*passed.not_judged, *judged[1]])


def _passed(conversion: Conversion, found: Found, accessories: Mapping[str, bool]) -> Outcome:
    """Says what the pass covers. Whoever judges more, or leaves something out, adds a phrase."""
    has = {"the weights": True, "the config": found.config is not None, **accessories}
    if conversion.target.model.adapter:
        has["the adapter's config"] = found.adapter_config is not None
    if mtp.is_left_out(conversion.target, found):
        has["the MTP layer"] = False
    judged = [what for what, is_there in has.items() if is_there]
    return Outcome("pass", judged=judged, not_judged=[what for what in has if what not in judged])
