from pathlib import Path

import torch

from shardcheck.opening.formats import open_checkpoint
from shardcheck.systems.megatron.reader import args_of
from tests.checkpoints import samples
from tests.helpers import cli
from tests.profiles.training import digests


def test_a_real_models_rank_folders_are_read(tmp_path):
    done = samples.torchrun(Path(__file__).with_name("rank_folders.py"), tmp_path)
    assert done.returncode == 0, done.stderr[-4000:]
    (tmp_path / "latest_checkpointed_iteration.txt").write_text("3")
    tensors = {
        f"{path.parent.name}/model.{name}": value
        for path in tmp_path.glob("*/*/*.pt")
        for name, value in torch.load(path, weights_only=False)["model"].items()
        if isinstance(value, torch.Tensor)
    }
    assert digests(tmp_path) == samples.described(tensors)
    args = args_of(open_checkpoint(tmp_path).extras)
    assert (args["hidden_size"], args["params_dtype"]) == (8, "torch.float32")
    assert cli("diff", tmp_path, tmp_path).returncode == 0
