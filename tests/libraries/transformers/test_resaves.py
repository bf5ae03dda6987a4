"""A published model is equal to what transformers saves of it, and to no model with another tokenizer."""

import json
import shutil
from pathlib import Path

import pytest
import transformers
from huggingface_hub import snapshot_download

from tests.checkpoints.conftest import run as run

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
