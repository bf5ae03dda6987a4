import numpy as np
import pytest

from shardcheck import Answer
from shardcheck.contract.data import CASES
from shardcheck.corpus.discovery import find_cases
from shardcheck.impls.reference import Reference
from shardcheck.tensors import gguffile
from tests.helpers import outcomes

ALPHA = "adapter.lora.alpha"
A, B = (f"blk.0.attn_v.weight.lora_{part}" for part in "ab")


def judged(rewrite):
    """The outcome for a converter that writes what `rewrite` makes of the reference's file."""

    class Converter:
        def convert_adapter(self, request):
            data = Reference().convert_adapter(request).files["adapter.gguf"]
            return Answer(files=rewrite(data))

    (outcome,) = outcomes(Converter, find_cases(CASES / "adapter-convert/llama-plain")).values()
    return outcome


def changed(change):
    def rewrite(data):
        metadata, tensors = gguffile.decode(data)
        for key, value in change(tensors).items():
            (tensors if key.startswith(("blk", "output")) else metadata)[key] = value
        kept = ({k: v for k, v in table.items() if v is not None} for table in (metadata, tensors))
        return {"adapter.gguf": gguffile.encode(*kept)}

    return judged(rewrite)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: {ALPHA: None, B: t[B] * 2},
        lambda t: {ALPHA: 1.0, A: t[A] * 4},
        lambda t: {A: t[A].astype(np.float16), B: t[B].astype(np.float16), "general.name": "mine"},
        lambda t: {ALPHA: 8.0, A: np.pad(t[A], [(0, 2), (0, 0)]), B: np.pad(t[B], [(0, 0), (0, 2)])},
    ],
)
def test_any_file_with_the_same_effect_passes(change):
    assert changed(change).verdict == "pass"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {ALPHA: None}, "blk.0.attn_v.weight"),
        (lambda t: {ALPHA: 4}, "not a FLOAT32"),
        (lambda t: {"general.type": "model"}, "general.type is 'model'"),
        (lambda t: {B: None}, "not pairs"),
        (lambda t: {A: None, B: None}, "missing"),
        (lambda t: {"output_norm.weight": t[A][0]}, "output_norm.weight"),
        (lambda t: {A: t[A].T}, "do not have one rank"),
        (lambda t: {A: t[A].reshape(-1)}, "float matrices"),
        (lambda t: {A: (t[A] * 4).astype(np.int32), ALPHA: 1.0}, "float matrices"),
        (lambda t: {A: t[A] * np.nan}, "blk.0.attn_v.weight"),
    ],
)
def test_any_other_is_wrong(change, message):
    outcome = changed(change)
    assert outcome.verdict == "wrong" and message in outcome.message


def test_a_cut_file_is_wrong_and_no_file_is_a_crash():
    assert judged(lambda data: {"adapter.gguf": data[:-40]}).verdict == "wrong"
    assert judged(lambda data: {}).verdict == "crash"
