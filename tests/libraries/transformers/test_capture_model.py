"""`capture --as-model` keeps a checkpoint's architecture and form."""

import tomllib

import pytest

from tests.helpers import cli, run_suite
from tests.model_helpers import staged_model


@pytest.mark.parametrize(
    ("model", "form"),
    [
        ("qwen3-moe", "megatron:tp=2,pp=2,ep=2,etp=1,spec=local"),
        ("qwen2-tied", "zero3:world=3"),
        ("llama", "gguf"),
    ],
)
def test_the_case_has_them_and_the_reference_passes_it(model, form, tmp_path):
    _, staged = staged_model(tmp_path / "real", model, form)
    options = ("--as-model", "--config", staged / "model", "--name", "mine", "--out", tmp_path / "cases")
    done = cli("capture", staged / "checkpoint", *options)
    assert done.returncode == 0, done.stderr
    (recipe,) = (tomllib.loads(path.read_text()) for path in tmp_path.glob("cases/captured/*.toml"))
    assert (recipe["source"], recipe["target"]) == (form, "hf")
    assert recipe["config"]["model_type"] == model.removesuffix("-tied").replace("-", "_")
    done = run_suite("--impl=reference", f"--impl-cases={tmp_path / 'cases'}", "--impl-select=captured/*")
    assert done.status == 0, done.output
