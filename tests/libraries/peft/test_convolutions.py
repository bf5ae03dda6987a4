import pytest
import torch
from peft import LoraConfig, get_peft_model

from shardcheck import Unsupported
from shardcheck.reference.adapters import load_peft


@pytest.mark.parametrize("use_dora", [False, True])
@pytest.mark.parametrize("layer", [torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d])
def test_the_lora_of_a_convolution_is_unsupported(tmp_path, layer, use_dora):
    config = LoraConfig(r=2, target_modules=["0"], use_dora=use_dora)
    get_peft_model(torch.nn.Sequential(layer(3, 4, 3)), config).save_pretrained(tmp_path)
    with pytest.raises(Unsupported, match="'0' is the LoRA of a convolution"):
        load_peft(tmp_path)
