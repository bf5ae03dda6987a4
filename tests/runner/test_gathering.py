"""The ways in which ranks may answer a model case, without starting any."""

import pytest

from shardcheck.authoring.models.making import made_whole
from shardcheck.corpus.staging import staged
from shardcheck.forms.conversion import of_rank
from shardcheck.judge.grading import judge
from shardcheck.runner.calling import call
from shardcheck.runner.ranks.gathering import gather_model
from tests.model_helpers import model_case


def stages(held):
    prefixes = sorted({name[:7] for name in held if name.startswith(("model0.", "model1."))})
    return [{name[7:]: one for name, one in held.items() if name.startswith(each)} for each in prefixes] or [
        held
    ]


WAYS = {
    "its own dict": (lambda ranks, rank: ranks[rank], "pass"),
    "its own stages": (lambda ranks, rank: stages(ranks[rank]), "pass"),
    "everyone's, from all": (lambda ranks, rank: ranks, "pass"),
    "everyone's, from the last": (lambda ranks, rank: ranks if rank else None, "pass"),
    "its peer's": (lambda ranks, rank: ranks[1 - rank], "wrong"),
    "only the first's": (lambda ranks, rank: {} if rank else ranks[0], "wrong"),
    "different paths": (lambda ranks, rank: f"rank{rank}", "crash"),
}


@pytest.mark.parametrize("target", ["vllm:tp=2", "megatron:pp=2,vpp=2"])
@pytest.mark.parametrize("way", WAYS)
def test_a_target_of_ranks(tmp_path, target, way):
    case, (answer, verdict) = made_whole(model_case("qwen3-four-layers", "hf", target)), WAYS[way]

    class Converter:
        def convert_model(self, request):
            return answer([of_rank(case.tensors, rank) for rank in range(2)], request.rank)

    outputs, replies = [tmp_path / "0", tmp_path / "1"], {}
    with staged(case) as stage:
        for rank, output in enumerate(outputs):
            output.mkdir()
            replies[rank] = call(Converter(), "convert_model", stage.input, output, debug=True, rank=rank)
        assert (
            judge(case, gather_model(case.request, replies, outputs, stage.output), stage).verdict == verdict
        )
