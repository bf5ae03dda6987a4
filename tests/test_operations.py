"""The lists that "Adding an operation" names agree with each other."""

from shardcheck.authoring.operations import DRAFTERS
from shardcheck.contract import schemas
from shardcheck.contract.operations import OPERATIONS
from shardcheck.corpus.features import DERIVERS
from shardcheck.impls.reference import Reference
from shardcheck.judge.answers import READERS
from shardcheck.judge.diagnosis import OWN_RULES
from shardcheck.kit.fields import DOCUMENTS


def test_every_operation_is_in_each_list_that_it_needs():
    assert (
        {*OPERATIONS} == {*DRAFTERS} == {*DERIVERS} == {*schemas.load("common")["$defs"]["operation"]["enum"]}
    )
    assert [name for name in OPERATIONS if not hasattr(Reference, name)] == []


def test_the_optional_lists_name_only_operations():
    assert {*READERS, *OWN_RULES, *DOCUMENTS} <= {*OPERATIONS}
