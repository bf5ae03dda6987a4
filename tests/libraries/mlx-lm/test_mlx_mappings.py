"""mlx-lm's mappings are learnt from tiny models, and prove a real one."""

import mlx_lm

from tests.libraries.real_conversions import learn, prove_smollm2


def convert(source, folder):
    mlx_lm.convert(str(source), str(folder / "mlx"))
    return folder / "mlx"


def test_smollm2_is_proved_by_what_tiny_models_showed(tmp_path):
    texts = learn(tmp_path / "mappings", "mlx-lm", "llama-tied", "mixtral-square")
    assert "switch_mlp.gate_proj.weight, stack=0" in texts["mixtral"]
    prove_smollm2(convert, tmp_path / "mappings", tmp_path)
