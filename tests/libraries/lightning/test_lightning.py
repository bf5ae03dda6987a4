"""A checkpoint of a stock Trainer, which has paths, a Counter, and braces in its keys."""

import json
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from shardcheck.checkpoints.files.values import value_texts
from shardcheck.opening.formats import open_checkpoint
from tests.checkpoints.samples import described
from tests.helpers import cli


class Model(lightning.LightningModule):
    def __init__(self, data=Path("/data")):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(3, 2)

    def training_step(self, batch):
        loss = self.layer(batch).square().sum()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 5])]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    saver = ModelCheckpoint(tmp_path_factory.mktemp("run"), monitor="loss")
    trainer = lightning.Trainer(max_epochs=1, logger=False, callbacks=[saver], accelerator="cpu")
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(2, 3)))
    return saver.best_model_path


def test_its_weights_and_values_are_read_and_carried(path, tmp_path):
    state = torch.load(path, weights_only=False)
    weights = described({f"state_dict.{name}": tensor for name, tensor in state["state_dict"].items()})
    assert weights.items() <= json.loads(cli("digest", path, "--json").stdout)["tensors"].items()
    texts = value_texts(open_checkpoint(path).extras)
    assert (texts["global_step"], texts["lr_schedulers.0.milestones.5"]) == ("2", "1")
    assert cli("reshard", path, tmp_path / "dcp", "--to", "dcp").returncode == 0
    dcp_to_torch_save(tmp_path / "dcp", tmp_path / "back.ckpt")
    back = torch.load(tmp_path / "back.ckpt", weights_only=False)
    assert (back["hyper_parameters"], back["loops"]) == ({"data": Path("/data")}, state["loops"])
    assert back["optimizer_states"][0]["param_groups"] == state["optimizer_states"][0]["param_groups"]


def test_it_is_captured(path, tmp_path):
    assert any("{'monitor': 'loss', " in name for name in open_checkpoint(path).tensors)
    assert cli("capture", path, "--out", tmp_path).returncode == 0
    assert cli("verify", tmp_path).returncode == 0
