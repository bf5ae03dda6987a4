"""The reader of rank files, against what real FSDP1 saves."""

import shutil

import pytest
import torch

from shardcheck.contract.errors import Refusal
from tests.checkpoints.samples import described
from tests.helpers import CHECKOUT, python
from tests.profiles.fsdp1_saving import model
from tests.profiles.training import digests


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    out = tmp_path_factory.mktemp("fsdp1")
    done = python("-m", "tests.profiles.fsdp1_saving", out, cwd=CHECKOUT)
    assert done.returncode == 0, done.stderr[-3000:]
    return out


@pytest.mark.parametrize(
    ("kind", "holds"), [("sharded", b"ShardedTensor"), ("hybrid", b"ShardedTensor"), ("mesh", b"DTensor")]
)
def test_a_sharded_state_dict_has_the_digests_of_the_whole_model(saved, kind, holds):
    assert holds in (saved / kind / "model_rank_0.pt").read_bytes()
    assert digests(saved / kind) == described(model().state_dict())


def test_a_local_state_dict_is_read_as_its_flat_buffers(saved):
    whole = model()
    flat = {
        f"{n}._flat_param": torch.cat([whole[n].weight.flatten(), whole[n].bias]).detach() for n in range(2)
    }
    with pytest.warns(UserWarning, match="each buffer is read as one tensor"):
        assert digests(saved / "local") == described({**flat, "count": whole.count})


@pytest.mark.parametrize("kind", ["sharded", "hybrid"])
def test_a_missing_or_copied_rank_is_named(saved, tmp_path, kind):
    shutil.copytree(saved / kind, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model_rank_3.pt").unlink()
    with pytest.raises(Refusal, match=r"model_rank_3\.pt: is missing"):
        digests(tmp_path)
    shutil.copy(tmp_path / "model_rank_1.pt", tmp_path / "model_rank_3.pt")
    with pytest.raises(Refusal, match="was written by rank 1, not rank 3"):
        digests(tmp_path)
