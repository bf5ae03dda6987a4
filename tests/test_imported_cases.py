import json
import shutil

import pytest

from shardcheck.contract.errors import InputError
from shardcheck.corpus.discovery import load_corpus
from shardcheck.impls.reference import Reference
from shardcheck.tensors.digests import describe
from shardcheck.tensors.tensorfile import encode
from tests.helpers import cases_of, outcomes

RECIPE = {
    "tensors": {"w": [5, 2], "lora": {"shape": [1, 2], "component": "adapter"}},
    "source": {"mesh": {"tp": 2}, "shard": [{"match": "w", "dims": {"tp": 0}}]},
}


@pytest.fixture
def fixture_case(tmp_path):
    """One of our cases, saved in the other project's format."""
    (case,), (manifest,) = cases_of(RECIPE), cases_of({**RECIPE, "operation": "manifest"})
    folder = tmp_path / "theirs"
    folder.mkdir()
    for file in case.request["files"]:
        (folder / file["name"]).write_bytes(case.inputs[file["name"]])
    (folder / "oracles.safetensors").write_bytes(encode(case.tensors))
    document = {
        "schema_id": "obliteratus.checkpoint-fixture-case",
        "schema_version": "1.0.0",
        "case_id": "theirs",
        "features": ["free text"],
        "topology": {"source": {"anything": 2}, "target": {}},
        "fragments": case.request["fragments"],
        "expected_manifest_digest": manifest.facts["manifest_digest"],
        "oracle_file": "oracles.safetensors",
        "oracles": [
            {"logical_tensor_id": key.removeprefix("rank0/"), "payload_key": key, **describe(tensor)}
            for key, tensor in case.tensors.items()
        ],
    }
    (folder / "case.json").write_text(json.dumps(document))
    return folder


def test_it_gives_two_checks_with_derived_features(fixture_case):
    cases = list(load_corpus([fixture_case]).cases.values())
    verdicts = {case_id: outcome.verdict for case_id, outcome in outcomes(Reference, cases).items()}
    assert verdicts == {"obliteratus/theirs-manifest": "pass", "obliteratus/theirs-reshard": "pass"}
    assert {case.features for case in cases} == {("components", "replicas", "uneven")}


@pytest.mark.parametrize("name", ["rank-00001.safetensors", "oracles.safetensors"])
def test_damage_is_the_cases_fault(fixture_case, name):
    data = (fixture_case / name).read_bytes()
    (fixture_case / name).write_bytes(data[:-1] + b"\1")
    with pytest.raises(InputError, match=f"{name}: does not hold"):
        load_corpus([fixture_case])


def test_two_different_cases_cannot_share_an_id(fixture_case):
    other = shutil.copytree(fixture_case, fixture_case.with_name("copy"))
    assert len(load_corpus([fixture_case.parent]).cases) == 2
    (other / "case.json").write_text((other / "case.json").read_text().replace("free text", "other"))
    with pytest.raises(InputError, match="has the id"):
        load_corpus([fixture_case.parent])
