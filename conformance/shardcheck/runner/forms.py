"""The forms that a converter declares, and the model cases that they admit."""

from collections.abc import Sequence
from functools import cache

from shardcheck.contract.protocol import Greeting
from shardcheck.corpus.case import Case
from shardcheck.forms import conversion
from shardcheck.forms.form import Form

EVERY_FORM = "*"


@cache
def declared_forms(declared: str | tuple[str, ...] | None) -> Sequence[Form]:
    """Empty for every form. Raises an `InputError` that lists the known forms or settings."""
    texts = (declared,) if isinstance(declared, str) else declared or ()
    return () if EVERY_FORM in texts else [Form.parse(text) for text in texts]


def misfit(case: Case, greeting: Greeting) -> str | None:
    """Why a model case is not for this converter, if it is not."""
    return conversion.misfit(case.request, declared_forms(greeting.reads), declared_forms(greeting.writes))
