import numpy as np
import pytest
import torch

import shardcheck
from shardcheck import reference
from shardcheck.contract.errors import InputError
from shardcheck.impls.reference import Reference
from shardcheck.runner.clients import InProcess
from shardcheck.runner.running import Runner
from tests.helpers import cases_of, outcomes

VALID, GAP = CASES = cases_of("""
    tensors = { w = { shape = [4, 3], dtype = "bfloat16", values = "awkward" } }
    source = { mesh = { tp = 2 }, shard = [{ match = "*", dims = { tp = 0 } }] }
    defect = { kind = "drop_fragment", fragment = "w@1" }
""")


def implementation(function, **declared):
    return type("Fake", (), {"reshard": staticmethod(function), **declared})


def verdicts(function, exact_codes=False, cases=CASES, **declared):
    return [o.verdict for o in outcomes(implementation(function, **declared), cases, exact_codes).values()]


def refuse(request):
    raise shardcheck.Refusal("no", code="coverage_gap")


def test_refusing_everything_proves_nothing():
    assert verdicts(refuse) == ["refused", "unproven"]


def test_the_twin_is_asked_even_when_it_is_not_selected():
    for function, verdict in ((refuse, "unproven"), (reference.reshard, "pass")):
        assert Runner(InProcess(implementation(function)), {VALID.id: VALID}).run(GAP).verdict == verdict


def test_answering_invalid_input_is_accepted():
    assert verdicts(lambda request: VALID.tensors) == ["pass", "accepted"]


def test_an_exception_is_a_refusal_only_where_it_is_named():
    def checks(request):
        if len(request.fragments) < 2:
            raise ValueError("a gap")
        return VALID.tensors

    def names(kind):
        return shardcheck.refusing(kind)(checks)

    assert verdicts(checks) == verdicts(names(KeyError)) == ["pass", "crash"]
    assert verdicts(names(ValueError)) == ["pass", "pass"]
    assert verdicts(names(ValueError), exact_codes=True) == ["pass", "refused"]


def test_our_helpers_never_refuse_for_an_implementation():
    cases = cases_of("""
        tensors = { w = [2] }
        defect = [
            { kind = "edit_fragment", fragment = "w@0", set = { element_offset = [-1] } },
            { kind = "missing_file", file = "rank-00000.safetensors" },
            { kind = "special_file", file = "rank-00000.safetensors", become = "fifo" },
            { kind = "flip_bit", fragment = "w@0" },
        ]
    """)
    load = shardcheck.refusing(Exception)(lambda request: {"rank0/w": request.load(request.fragments[0])})
    assert verdicts(load, cases=cases) == ["pass", "unsupported", "unsupported", "unsupported", "accepted"]


def test_declared_features_and_grades_decide_what_is_sent():
    assert verdicts(reference.reshard, features=[]) == ["unsupported"] * 2
    assert verdicts(reference.reshard, features={"bfloat16"}) == ["pass"] * 2
    assert verdicts(reference.reshard, grades=["values"]) == ["pass", "unsupported"]
    assert verdicts(reference.reshard, features="bfloat16") == ["pass"] * 2
    with pytest.raises(InputError, match="features"):
        verdicts(reference.reshard, features=True)


class Exported:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize(
    "disguise",
    [lambda t: t.T.contiguous().T, lambda t: t.repeat_interleave(2, 1)[:, ::2], Exported, torch.nn.Parameter],
)
def test_any_kind_of_tensor_is_an_answer(disguise):
    def answer(request):
        return {name: disguise(tensor) for name, tensor in reference.reshard(request).items()}

    assert verdicts(answer) == ["pass", "pass"]


@pytest.mark.parametrize("spoil", [lambda a: a.reshape(3, 4), lambda a: a.view(np.int16), np.zeros_like])
def test_the_same_bytes_in_another_shape_or_dtype_are_wrong(spoil):
    assert verdicts(lambda request: {"rank0/w": spoil(VALID.tensors["rank0/w"])}, cases=[VALID]) == ["wrong"]


def test_facts_are_judged():
    (case,) = cases_of({"operation": "manifest", "tensors": {"w": [2]}})
    assert outcomes(Reference, [case])[case.id].verdict == "pass"
    for facts, verdict in (({"manifest_digest": "sha256:0"}, "wrong"), ({}, "crash")):
        fake = type("Fake", (), {"manifest": lambda self, request, facts=facts: facts})
        assert outcomes(fake, [case])[case.id].verdict == verdict
