import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardcheck
from shardcheck import reference, strategies
from shardcheck.contract.operations import PROFILES
from shardcheck.impls.reference import Reference
from shardcheck.strategies.generating import FUZZED_OPERATIONS, recipes_with_cases
from tests.helpers import outcomes


def assert_reference_agrees(cases):
    assert {(o.verdict, o.verdict == "pass" or o.message) for o in outcomes(Reference, cases).values()} == {
        ("pass", True)
    }


@settings(max_examples=300)
@given(recipes_with_cases(FUZZED_OPERATIONS, None, None, None))
def test_the_reference_equals_the_oracle_on_random_layouts_chains_and_defects(generated):
    assert_reference_agrees(generated[1])


@pytest.mark.parametrize("profile", PROFILES)
@settings(max_examples=15)
@given(data=st.data())
def test_a_profile_steers_what_is_generated(profile, data):
    _, cases = data.draw(recipes_with_cases(["reshard"], None, None, profile))
    assert {case.profile for case in cases} == {profile}
    assert_reference_agrees(cases)


@settings(max_examples=40)
@given(recipes_with_cases(["reshard"], "values", ["uneven", "int8"], None))
def test_only_declared_features_are_generated(generated):
    assert set(generated[1][0].features) <= {"uneven", "int8"}


@settings(max_examples=25)
@given(source=strategies.layouts({"w": [5, 6]}), target=strategies.layouts({"w": [5, 6]}, "target"))
def test_layouts_fit_a_users_own_tensors(source, target):
    shardcheck.check(reference.reshard, {"tensors": {"w": [5, 6]}, "source": source, "target": target})


def test_an_unknown_choice_lists_the_known_ones():
    with pytest.raises(ValueError, match="choose from fsdp2"):
        strategies.recipes(profile="fsdp")
