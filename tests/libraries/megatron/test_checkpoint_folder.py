import json
from pathlib import Path

import torch

from tests.checkpoints import samples
from tests.helpers import cli


def test_we_read_what_megatron_saves_and_it_loads_our_reshard(tmp_path):
    (tmp_path / "saved").mkdir()
    samples.write_layout(tmp_path, {"mesh": {"tp": 3}, "shard": [{"match": "*", "dims": {"tp": 1}}]})
    done = samples.torchrun(Path(__file__).with_name("checkpoint_ranks.py"), tmp_path)
    assert done.returncode == 0, done.stderr
    weight = torch.arange(48.0).reshape(2, 4, 6)
    done = cli("digest", tmp_path / "saved", "--json")
    assert done.stderr == ""
    assert json.loads(done.stdout)["tensors"] == samples.described({"layers.weight": weight})
    for rank in range(2):
        loaded = torch.load(tmp_path / f"loaded{rank}.pt")
        assert (loaded["note"], loaded["step"]) == (f"from {rank}", 7)
        assert torch.equal(torch.stack([loaded["layer0"], loaded["layer1"]]), weight.chunk(2, 2)[rank])
