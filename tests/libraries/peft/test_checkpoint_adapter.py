"""An adapter that PEFT saved goes through `shardcheck reshard` and back into PEFT."""

import peft
import pytest
import torch

from tests.checkpoints import samples
from tests.helpers import cli


def base():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Linear(7, 3))


@pytest.mark.parametrize("through", ["shardcheck", "dcp"])
def test_it_comes_back_as_an_adapter(tmp_path, through):
    config = peft.LoraConfig(r=4, lora_alpha=8, target_modules=["0", "1"], init_lora_weights=False)
    adapted = peft.get_peft_model(base(), config)
    adapted.save_pretrained(tmp_path / "adapter")
    layout = samples.write_layout(tmp_path, {"mesh": {"tp": 3}, "shard": [{"match": "*", "dims": {"tp": 0}}]})
    assert not cli(
        "reshard", tmp_path / "adapter", tmp_path / "cut", "--layout", layout, "--to", through
    ).returncode
    assert not cli("reshard", tmp_path / "cut", tmp_path / "back", "--to", "hf").returncode
    assert samples.names(tmp_path / "back") == samples.names(tmp_path / "adapter")
    inputs = torch.ones(2, 5)
    assert torch.equal(peft.PeftModel.from_pretrained(base(), tmp_path / "back")(inputs), adapted(inputs))
    assert not torch.equal(base()(inputs), adapted(inputs))
