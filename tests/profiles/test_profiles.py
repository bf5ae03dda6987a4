"""What every profile promises, and the converters' bugs that the profiles catch."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardcheck import Unsupported
from shardcheck.contract.operations import PROFILES
from shardcheck.corpus.discovery import find_cases
from shardcheck.corpus.staging import staged
from shardcheck.impls.reference import Reference
from shardcheck.kit.request import Request
from shardcheck.mutants.bugs import profiles as bugs
from shardcheck.strategies.profiles import recipes
from tests.helpers import CHECKOUT, cases_of, outcomes


def family(profile):
    return find_cases(CHECKOUT / "cases" / profile)


def sharded_side(case):
    return case.request["target_layout" if case.profile == "hf-to-tp" else "source_layout"]


def failures(implementation, cases):
    return {name: outcome for name, outcome in outcomes(implementation, cases).items() if outcome.failed}


@pytest.mark.parametrize("profile", PROFILES)
def test_a_profile_spans_what_real_checkpoints_have(profile):
    cases = family(profile)
    valid = [case for case in cases if not case.codes]
    assert len(valid) >= 20
    assert {case.profile for case in cases} == {profile}
    assert all({"source_layout", "target_layout"} <= case.request.keys() for case in cases)
    assert {sharded_side(case)["world_size"] for case in valid} == {1, 2, 3, 4, 12}
    assert {"bfloat16", "uneven", "buffers", "ties"} <= {
        feature for case in valid for feature in case.features
    }
    assert any("bfloat16" not in case.features for case in valid)
    assert any("frozen" in case.id for case in valid)
    assert any(len(case.request["files"]) < case.request["source_layout"]["world_size"] for case in cases)
    assert len({case.purpose for case in cases}) == len(cases)


@pytest.mark.parametrize("profile", PROFILES)
def test_every_rank_has_a_fragment_even_if_it_holds_only_padding(profile):
    for case in (case for case in family(profile) if not case.codes):
        ranks = {dict(fragment["topology_coordinates"])["rank"] for fragment in case.request["fragments"]}
        assert ranks == set(range(case.request["source_layout"]["world_size"])), case.id


@pytest.mark.parametrize("profile", PROFILES)
@settings(max_examples=25)
@given(data=st.data())
def test_generated_recipes_are_valid_and_use_the_mesh_of_their_profile(profile, data):
    (case,) = cases_of(data.draw(recipes(profile)))
    frozen = cases_of((CHECKOUT / "cases" / profile / "ties.toml").read_text())[0]
    assert case.profile == profile
    assert dict(sharded_side(case)["mesh"]).keys() == dict(sharded_side(frozen)["mesh"]).keys()
    assert outcomes(Reference(), [case])[case.id].verdict == "pass"


@pytest.mark.parametrize(
    ("profile", "helper", "options"),
    [
        ("fsdp2", "write_ranks", {"dtensors": True}),
        ("hsdp", "write_ranks", {"dtensors": True}),
        ("megatron-tp", "write_ranks", {"padding": True}),
        ("hf-to-tp", "write_hf", {}),
    ],
)
def test_the_helper_that_the_docs_name_writes_every_case_less_its_missing_ranks(profile, helper, options):
    only_a_replica = [f"hsdp/even-2x2-{lost}-missing" for lost in ("first-rank", "last-rank", "file")]
    for case in family(profile):
        with staged(case) as stage:
            write = getattr(Request(stage.input, case.request, stage.output), helper)
            if case.id in only_a_replica:
                with pytest.raises(Unsupported, match="can do without it"):
                    write(**options)
                continue
            written = [path for path in write(**options).iterdir() if path.suffix != ".json"]
        assert len(written) == len(case.inputs.keys() - {"request.json"}), case.id


def test_an_unknown_profile_lists_the_known_ones():
    with pytest.raises(ValueError, match="'zero4'; the profiles are fsdp2, hsdp, "):
        recipes("zero4")


@pytest.mark.parametrize(
    ("merger", "profile"),
    [
        (bugs.FsdpMerger, "fsdp2"),
        (bugs.FsdpMerger, "hsdp"),
        (bugs.ZeroMerger, "zero2"),
        (bugs.ZeroMerger, "zero3"),
    ],
)
def test_without_a_mistake_the_mergers_pass(merger, profile):
    valid = [case for case in family(profile) if not case.codes]
    assert {outcome.verdict for outcome in outcomes(merger(), valid).values()} == {"pass"}


def test_a_merger_that_joins_buffers_too_is_caught_and_told_so():
    cases = family("fsdp2")
    failed = failures(bugs.ConcatenatesEveryTensor(), cases)
    with_copies = {case.id for case in cases if "replicas" in case.features and not case.codes}
    assert failed.keys() == with_copies != set()
    assert {(outcome.verdict, outcome.cause) for outcome in failed.values()} == {("wrong", "replicas_joined")}


@pytest.mark.parametrize(
    ("bug", "case"),
    [
        (bugs.JoinsEveryReplicaGroup, "hsdp/even-2x2"),
        (bugs.SortsRankFilesAsText, "fsdp2/even-12-ranks"),
        (bugs.KeepsOnlyFullShards, "fsdp2/uneven-3-ranks"),
        (bugs.ReadsZero3AsZero2, "zero3/flat-exact-2-ranks"),
        (bugs.StepsWithoutZero3Padding, "zero3/flat-padded-2-ranks"),
        (bugs.TakesZero2PaddingFromFront, "zero2/flat-1-rank"),
    ],
)
def test_a_typical_mistake_gives_wrong_values(bug, case):
    assert failures(bug(), family(case.partition("/")[0]))[case].verdict == "wrong"
