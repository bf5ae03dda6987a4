"""verl's checkpoint manager, on a transformers model under FSDP2, is the second witness of `verl-fsdp`."""

import json
import shutil

import pytest
import torch
import transformers
from verl.utils.checkpoint.fsdp_checkpoint_manager import FSDPCheckpointManager
from verl.utils.fsdp_utils import apply_fsdp2

from shardcheck.impls.forking import on_ranks
from shardcheck.impls.torch_dcp_state import mesh_for
from tests.model_helpers import model_case, outcome_of
from tests.training_helpers import contents, staged_source

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
ONLY_THE_MODEL = {"save_contents": ["model"], "load_contents": ["model"]}


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("llama-tied", "world=1"),
        ("qwen3-next-square", "world=2"),
        ("gpt-oss-square", "world=3"),
        ("qwen3-moe", "world=4,replicas=2"),
        ("deepseek-v3-square", "world=12"),
    ],
)
def test_verl_saves_our_files_and_loads_them(model, sizes, tmp_path):
    form, real = f"verl-fsdp:{sizes}", tmp_path / "real"
    side, ours, values = staged_source(tmp_path, model, form)
    config = transformers.AutoConfig.from_pretrained(ours / "huggingface")
    config.name_or_path = ""
    module = transformers.AutoModelForCausalLM.from_config(config)
    module.load_state_dict({name: values(view) for name, view in side.model.in_memory.items()})

    def save_and_load():
        apply_fsdp2(module, {"mesh": mesh_for(side)}, {})
        manager = FSDPCheckpointManager(module, checkpoint_config=ONLY_THE_MODEL)
        manager.save_checkpoint(str(real))
        before = contents(module.state_dict())
        for tensor in module.state_dict().values():
            tensor.zero_()
        manager.load_checkpoint(str(ours))
        assert contents(module.state_dict()) == before

    on_ranks(len(side.holding.ranks), save_and_load)
    assert {path.name for path in ours.iterdir()} == {path.name for path in real.iterdir()}
    assert len({str(json.loads((root / "fsdp_config.json").read_text())) for root in (ours, real)}) == 1
    for file in ours.glob("*.pt"):
        mine, theirs = (torch.load(root / file.name, weights_only=False) for root in (ours, real))
        assert contents(mine) == contents(theirs), file.name
    outcome = outcome_of(lambda r: shutil.copytree(real, r.output / "real"), model_case(model, form, form))
    assert outcome.verdict == "pass", outcome.message
