import json

from tests.checkpoints import samples
from tests.helpers import cli
from tests.libraries.megatron015 import flattened_ranks


def test_we_read_flat_ranges_and_megatron_loads_our_copies(tmp_path):
    (tmp_path / "saved").mkdir()
    samples.write_layout(
        tmp_path,
        {
            "mesh": {"tp": 2},
            "shard": [{"match": "bias", "dims": {"tp": 0}}, {"match": "*", "dims": {"tp": 1}}],
        },
    )
    done = samples.torchrun(flattened_ranks.__file__, tmp_path)
    assert done.returncode == 0, done.stderr[-4000:]
    for name in ("saved", "cut"):
        done = cli("digest", tmp_path / name, "--json")
        assert json.loads(done.stdout)["tensors"] == samples.described(flattened_ranks.WHOLE)
    uneven = {"mesh": {"tp": 2}, "shard": [{"match": "bias", "dims": {"tp": 0}, "pad_to": 4}]}
    layout = samples.write_layout(tmp_path, uneven)
    done = cli("reshard", tmp_path / "saved", tmp_path / "no", "--to", "dcp", "--layout", layout)
    assert (done.returncode, "only in equal pieces" in done.stderr) == (2, True), done.stderr
