"""The forms that a converter declares, and the model cases that they admit."""

from collections.abc import Sequence
from functools import cache

from shardcheck.contract.protocol import Greeting
from shardcheck.corpus.case import Case
from shardcheck.corpus.features.opt_in import OF_FORMS, undeclared
from shardcheck.forms import conversion
from shardcheck.forms.form import Form

EVERY_FORM = "*"


@cache
def declared_forms(declared: str | tuple[str, ...] | None) -> Sequence[Form]:
    """Empty for every form. Raises an `InputError` that lists the known forms or settings."""
    texts = (declared,) if isinstance(declared, str) else declared or ()
    return () if EVERY_FORM in texts else [Form.parse(text) for text in texts]


def undeclared_features(case: Case, greeting: Greeting) -> list[str]:
    """Those that keep the case from this implementation."""
    if OF_FORMS.keys().isdisjoint(case.features):
        return undeclared(case.features, greeting.features)
    reads, writes = declared_forms(greeting.reads), declared_forms(greeting.writes)
    named = OF_FORMS.keys() - {"quantise"} if reads else set()
    # One that also writes plain hf may only carry quantised weights along.
    if writes and all(form.extras for form in writes if form.name == "hf"):
        named.add("quantise")
    return undeclared({*case.features} - named, greeting.features)


def misfit(case: Case, greeting: Greeting) -> str | None:
    """Why a model case is not for this converter, if it is not."""
    return conversion.misfit(case.request, declared_forms(greeting.reads), declared_forms(greeting.writes))
