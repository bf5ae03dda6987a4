"""The streaming engine is held to the same goldens as any other implementation."""

import pytest

from shardcheck.checkpoints.engine import streaming
from shardcheck.checkpoints.engine.jobs import Job
from shardcheck.checkpoints.engine.verification import verified
from shardcheck.checkpoints.engine.workers import Workers
from shardcheck.checkpoints.storage import staging
from shardcheck.checkpoints.storage.checksums import Hash
from shardcheck.checkpoints.tensors.outputs import output_of
from shardcheck.contract.errors import Refusal
from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.staging import staged
from shardcheck.layouts.fragments import ReshardDocument, parse
from shardcheck.opening.formats import open_checkpoint
from shardcheck.reference.planning import plan_targets
from shardcheck.tensors.digests import digest_array


@pytest.fixture(scope="module")
def cases():
    return [case for case in load_corpus().cases.values() if case.operation == "reshard"]


def answer(case, stage):
    """A request is a manifest with more fields."""
    (stage.input / "request.json").rename(stage.input / "manifest.json")
    checkpoint = open_checkpoint(stage.input)
    document = parse(case.request, ReshardDocument)
    plans = plan_targets(
        checkpoint.tensors, document.targets, document.statements, document.reverse, document.companions
    )
    jobs = [
        Job(output_of(plan, checkpoint.payloads), Hash("sha256"), path=stage.output / str(number))
        for number, plan in enumerate(plans)
    ]
    for job in jobs:
        staging.create(job.path, 0)
    with verified(checkpoint, Workers()):
        streaming.stream(([job] for job in jobs), lambda count: None)
    return jobs


def test_every_valid_case_gets_its_golden_bytes(cases, monkeypatch):
    monkeypatch.setattr(streaming, "STEP_BYTES", 200)
    valid = [case for case in cases if not case.codes]
    assert len(valid) > 100
    for case in valid:
        with staged(case) as stage:
            jobs = answer(case, stage)
            assert {job.output.target.payload_key for job in jobs} == case.tensors.keys(), case.id
            for job in jobs:
                golden = case.tensors[job.output.target.payload_key]
                assert job.path.read_bytes() == golden.tobytes(), case.id
                elements = golden[job.output.target.content.selector]
                assert job.content_hash.value == digest_array(elements), case.id


def test_every_invalid_case_is_refused_with_one_of_its_codes(cases):
    invalid = [case for case in cases if case.codes]
    assert len(invalid) > 50
    codes = {}
    for case in invalid:
        with staged(case) as stage:
            try:
                answer(case, stage)
                codes[case.id] = "accepted"
            except Refusal as refusal:
                codes[case.id] = refusal.code
    assert {case.id: codes[case.id] for case in invalid if codes[case.id] not in case.codes} == {}
