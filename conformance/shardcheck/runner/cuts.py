"""An answer must not depend on how its source was cut, so it is compared with that for the least cut."""

import hashlib
from collections.abc import Callable, Mapping

from shardcheck.authoring.sweeps.choosing import made_cases
from shardcheck.contract.errors import InputError
from shardcheck.contract.protocol import Greeting
from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import forms_of, spec_of
from shardcheck.forms.form import Form
from shardcheck.judge.outcome import Outcome
from shardcheck.mappings.weight_files import RANKED
from shardcheck.models.catalogue import ModelSpec
from shardcheck.runner.forms import declared_forms
from shardcheck.tensors.dtypes import Array


def least_cut(spec: ModelSpec, like: Case, greeting: Greeting) -> Case:
    """A case of this model for the target `any`, in the form of `like` with no size that it need not have."""
    source = _least(like, greeting)
    entry = {"name": spec.name, **spec.recipe_keys(), "source": str(source), "target": "any"}
    return made_cases(source, Form.parse("any"), [entry])[0]


def _least(case: Case, greeting: Greeting) -> Form:
    source = forms_of(case.request)[0]
    declared = (form for form in declared_forms(greeting.reads) if form.admits(source))
    return next(declared, Form(source.name, {k: v for k, v in source.given.items() if isinstance(v, str)}))


class Cuts:
    def __init__(self, ask: Callable[[Case], Outcome]) -> None:
        self._ask = ask
        self._digests: dict[tuple[str, str], dict[str, bytes]] = {}

    def compared(self, case: Case, outcome: Outcome, greeting: Greeting) -> Outcome:
        """`outcome` is `unproven`, and has the answer."""
        source, least, own = forms_of(case.request)[0], _least(case, greeting), _digests(outcome.actual)
        key = case.request["model_name"], str(least)
        if source.settings == least.settings:
            self._digests[key] = own
        elif key not in self._digests:
            try:
                other = self._ask(least_cut(spec_of(case.request), case, greeting))
            except InputError:
                return outcome
            self._digests[key] = _digests(other.actual) if other.verdict == "unproven" else {}
        theirs = self._digests[key]
        # A converter may keep the source's ranks.
        if not theirs or _ranks(own) != _ranks(theirs):
            return outcome
        if names := [name for name in {**own, **theirs} if own.get(name) != theirs.get(name)]:
            count = f" and {len(names) - 1} more" * (len(names) > 1)
            differing = f"{names[0]}{count}, from {source} and from {least}"
            message = f"the answer depends on how the source is cut: {differing}"
            return Outcome("wrong", message, actual=outcome.actual, wrong_tensors=names)
        return outcome


def _digests(tensors: Mapping[str, Array]) -> dict[str, bytes]:
    """Integers are a converter's own records, such as the number of files that it read."""
    return {
        name: hashlib.sha256(f"{array.shape}".encode() + array.tobytes()).digest()
        for name, array in tensors.items()
        if array.dtype.kind not in "iub"
    }


def _ranks(names: Mapping[str, bytes]) -> set[str]:
    return {found[1] for name in names if (found := RANKED.fullmatch(name))}
