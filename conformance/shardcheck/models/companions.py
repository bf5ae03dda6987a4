"""Replacing the views of a model's weights by those of the tensors that it stores them as."""

from collections.abc import Iterator, Mapping

from shardcheck.contract.errors import Refusal
from shardcheck.models.model import Model
from shardcheck.tensors import views
from shardcheck.tensors.carrying import follow
from shardcheck.tensors.views import View


def with_companions(model: Model, held: Mapping[str, View]) -> dict[str, View]:
    """`held`, with each weight replaced by the tensors that the model stores it as."""
    if not model.stored_as:
        return dict(held)
    return dict(entry for name, view in held.items() for entry in _stored(model, name, view))


def _stored(model: Model, name: str, view: View) -> Iterator[tuple[str, View]]:
    first = views.first_name(view)
    companions = model.stored_as.get(first)
    if odd := next((n for n in views.names_in(view) if model.stored_as.get(n) != companions), None):
        raise Refusal(f"{name} joins {first} and {odd}, which are stored in different ways", "dtype_mismatch")
    if companions is None:
        yield name, view
    for companion in companions or ():
        yield companion.name(name), follow(view, companion)
