"""A published model is equal to what transformers saves of it, and to no model with another tokenizer."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import save_file

from shardcheck.contract.errors import InputError
from shardcheck.models.from_transformers import specs_for
from tests.checkpoints.conftest import run as run
from tests.checkpoints.models.editing import edit_weights

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilgpt2",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-uncased",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "openai/whisper-tiny",
    "facebook/wav2vec2-base-960h",
    "facebook/dinov2-small",
]


def published(repository):
    """The files that transformers fetches."""
    return Path(
        snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"])
    )


def resave_accessories(source, folder):
    if (source / "tokenizer_config.json").exists():
        transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    if "sampling_rate" in "".join(path.read_text() for path in source.glob("preprocessor_config.json")):
        transformers.AutoProcessor.from_pretrained(source).save_pretrained(folder)


@pytest.mark.parametrize("repository", MODELS)
def test_a_model_is_equal_to_its_own_resave(repository, run, tmp_path):
    source = published(repository)
    (name,) = json.loads((source / "config.json").read_text())["architectures"]
    getattr(transformers, name).from_pretrained(source).save_pretrained(tmp_path)
    resave_accessories(source, tmp_path)
    for arguments in ([source, tmp_path], [tmp_path, source, "--as-model"]):
        done = run("diff", *arguments)
        assert done.status == 0 and len(done.out.splitlines()) < 25, done.out + done.err
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("repository", ["distilbert/distilgpt2", "distilbert/distilbert-base-uncased"])
def test_a_tokenizer_is_the_same_in_its_older_files_until_they_change(repository, run, tmp_path):
    ignored = shutil.ignore_patterns("*.safetensors")
    a, b = (shutil.copytree(published(repository), tmp_path / name, ignore=ignored) for name in "ab")
    for folder in (a, b):
        save_file({"w": torch.ones(1)}, folder / "model.safetensors")
    (b / "tokenizer.json").unlink()
    assert run("diff", a, b).status == 0
    (older,) = b.glob("*.txt")
    *first, one, other = older.read_text().splitlines()
    older.write_text("\n".join([*first, other, one, ""]))
    assert {*run("diff", a, b, "--json").json["different_values"]} in (
        {"tokenizer/merges"},
        {"tokenizer/vocabulary"},
    )


def test_a_tensor_that_transformers_makes_up_may_be_absent_only_if_it_is_zero(run, tmp_path):
    sizes = {
        "d_model": 8,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 8,
        "decoder_ffn_dim": 8,
    }
    config = transformers.BartConfig(
        vocab_size=16, encoder_attention_heads=2, decoder_attention_heads=2, **sizes
    )
    transformers.BartForConditionalGeneration(config).save_pretrained(a := tmp_path / "a")
    b = edit_weights(shutil.copytree(a, tmp_path / "b"), lambda tensors: tensors.pop("final_logits_bias"))
    done = run("diff", a, b)
    assert done.status == 0 and "not compared: final_logits_bias" in done.out, done
    edit_weights(a, lambda tensors: tensors["final_logits_bias"].add_(1))
    assert run("diff", a, b).status == run("diff", a, b, "--as-model").status == 1
    c = edit_weights(shutil.copytree(b, tmp_path / "c"), lambda tensors: tensors.update(v_head=torch.ones(2)))
    assert run("diff", c, b).status == run("diff", c, b, "--as-model").status == 1


def test_a_config_that_is_a_fifo_is_refused_as_a_model(tmp_path):
    os.mkfifo(tmp_path / "config.json")
    with pytest.raises(InputError, match="not a regular file"):
        specs_for([str(tmp_path)], ["hf"])
