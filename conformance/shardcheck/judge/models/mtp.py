"""Whether an answer may leave out the layers for multi-token prediction."""

from shardcheck.corpus.case import Case
from shardcheck.fixtures.saving import Found
from shardcheck.forms.conversion import Side, by_rank
from shardcheck.judge.models.comparing import Fault
from shardcheck.models.configs import MTP_KEY
from shardcheck.models.settings.comparison import announces_mtp
from shardcheck.tensors.views import View, names_in


def holds_mtp(target: Side, found: Found) -> bool:
    return any(name in found.tensors for name in _names(target, found))


def is_left_out(target: Side, found: Found) -> bool:
    return bool(_names(target, found)) and not holds_mtp(target, found)


def unexcused(case: Case, target: Side, found: Found, faults: list[Fault]) -> list[Fault]:
    """Without the missing layers of an answer that may lack them all."""
    if not (faults and _may_go(case, found) and is_left_out(target, found)):
        return faults
    names = _names(target, found)
    return [fault for fault in faults if fault.name not in names]


def undeclared_loss(case: Case, target: Side, found: Found) -> str | None:
    return objection(case, found) if is_left_out(target, found) else None


def objection(case: Case, found: Found) -> str | None:
    """To an answer that lacks them."""
    if _may_go(case, found):
        return None
    return (
        "the MTP layer is missing, and the config still announces it\n"
        f'If it is meant to go, set {MTP_KEY} to 0, or declare drops = ["mtp"] (--impl-drops=mtp).'
    )


def _may_go(case: Case, found: Found) -> bool:
    is_silent = isinstance(found.config, dict) and not announces_mtp(found.config)
    return is_silent or "mtp" in case.request.get("drops", ())


def _names(target: Side, found: Found) -> set[str]:
    """All that the answer could call them."""
    own = {name for name, tensor in target.model.tensors.items() if tensor.optional == "mtp"}
    own |= {each.name(name) for name in own for each in target.model.stored_as.get(name, ())}
    if not own:
        return own
    holding = target.holding
    views: dict[str, View] = {**(holding.whole or {}), **(holding.also or {})}
    if found.ranks is not None:
        views = by_rank({rank: holding.ranks[rank] for rank in found.ranks})
    return {name for name, view in views.items() if not own.isdisjoint(names_in(view))}
