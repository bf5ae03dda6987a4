"""Real FSDP2 and DCP, on gloo ranks, are the second witness of the form `dcp`."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import distribute_tensor

from shardcheck.forms import optimizer as adam
from shardcheck.impls.forking import on_ranks
from shardcheck.impls.torch_dcp_state import mesh_for, state_of
from shardcheck.impls.training import adam_for, blank_module
from tests.training_helpers import contents, dcp_contents, filled_module, staged_source

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def trained(module, model, values):
    """After as many steps as the case's, and then with the case's values."""
    optimizer = adam_for(module, model)
    for _ in range(int(values(adam.STEP))):
        for parameter in module.parameters():
            parameter.grad = torch.ones_like(parameter) if parameter.requires_grad else None
        optimizer.step()
    for name, view in (entry for group in adam.parameter_groups(model) for entry in group.items()):
        parameter = module.get_parameter(name)
        held = {adam.MASTER: parameter.detach(), **optimizer.state[parameter]}
        for kind, own in adam.state_of(model, view).items():
            place = parameter.device_mesh, parameter.placements
            held[kind].copy_(distribute_tensor(values(own), *place, src_data_rank=None))
    return state_of(module, optimizer)


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("llama-tied", "world=1"),
        ("llama-buffer", "world=2"),
        ("gpt-oss", "world=3"),
        ("deepseek-v3-square", "world=12"),
        ("llama-frozen", "world=4,replicas=2,optimizer=adam"),
        ("qwen2-tied", "world=3,optimizer=adam"),
    ],
)
def test_dcp_saves_our_keys_chunks_and_bytes_and_loads_ours(model, sizes, tmp_path):
    side, ours, values = staged_source(tmp_path, model, f"dcp:{sizes}")

    def save_and_load():
        mesh = mesh_for(side)
        module, blank = (
            fully_shard(m, mesh=mesh) for m in (filled_module(side.model, values), blank_module(side.model))
        )
        state, loaded = {"model": module.state_dict()}, {"model": blank.state_dict()}
        if side.form.extras:
            state, loaded = trained(module, side.model, values), state_of(blank, adam_for(blank, side.model))
        dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path / "real", sync_files=False))
        dcp.load(loaded, checkpoint_id=ours)
        assert contents(loaded) == contents(state)
        held = side.holding.ranks[torch.distributed.get_rank()]
        for name, parameter in module.named_parameters():
            assert contents(parameter.to_local()) == contents(values(held[name]))

    on_ranks(len(side.holding.ranks), save_and_load)
    assert dcp_contents(ours) == dcp_contents(tmp_path / "real")
