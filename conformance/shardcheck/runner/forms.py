"""The forms that a converter declares, and the model cases that they admit."""

from collections.abc import Sequence
from functools import cache

from shardcheck.contract.forms.form import Form
from shardcheck.contract.protocol import Greeting
from shardcheck.corpus.case import Case

EVERY_FORM = "*"


@cache
def declared_forms(declared: str | tuple[str, ...] | None) -> Sequence[Form]:
    """Empty for every form. Raises an `InputError` that lists the known forms or settings."""
    texts = (declared,) if isinstance(declared, str) else declared or ()
    return () if EVERY_FORM in texts else [Form.parse(text) for text in texts]


def forms_of(case: Case) -> tuple[Form, Form]:
    request = case.request
    return Form.of(request["source_form"]), Form.of(request["target_form"])


def misfit(case: Case, greeting: Greeting) -> str | None:
    """Why a model case is not for this converter, if it is not."""
    source, target = forms_of(case)
    if (reads := declared_forms(greeting.reads)) and not any(form.admits(source) for form in reads):
        return f"does not read {source}"
    if (writes := declared_forms(greeting.writes)) and not any(
        f.admits(target, as_target=True) for f in writes
    ):
        return f"does not write {target}"
    return None
