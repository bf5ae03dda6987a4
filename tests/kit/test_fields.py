"""The typed fields of `Request`."""

from dataclasses import fields
from functools import cached_property
from pathlib import Path

import pytest

from shardcheck import Request, Unsupported
from shardcheck.corpus.discovery import load_corpus
from shardcheck.kit.fields import DOCUMENTS, Fields

TYPED = {name for name, member in vars(Fields).items() if isinstance(member, cached_property)}
TYPED |= {field.name for kinds in DOCUMENTS.values() for kind in kinds for field in fields(kind)}


def test_every_typed_field_of_every_valid_case_parses():
    seen = set()
    for case in load_corpus().cases.values():
        if not case.codes:
            request = Request(Path(), case.request)
            for name in TYPED & request.document.keys():
                assert (getattr(request, name) is None) == (request.document[name] is None), case.id
                seen.add(name)
    assert seen >= {"fragments", "source_layout", "steps", "modules", "base"}


@pytest.mark.parametrize("document", [[], {"version": 2}, {"fragments": [{}]}, {}])
def test_a_field_that_cannot_be_parsed_is_unsupported_and_never_refused(document):
    request = Request(Path(), document)
    with pytest.raises(Unsupported):
        _ = request.fragments
    with pytest.raises(Unsupported):
        request.write_ranks()


def test_optional_fields_have_their_defaults():
    request = Request(Path(), {"statements": []})
    assert (request.reverse, request.steps, request.conditioning, request.base_dtype) == (
        False,
        (),
        None,
        "float32",
    )
