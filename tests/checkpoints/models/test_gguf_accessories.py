"""The tokenizer, chat template and sampling settings in a GGUF file."""

import json

import gguf
import pytest

from tests.checkpoints.models.ggufs import write_gguf

NORMAL, CONTROL = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL


def stated_by(folder):
    """By the names of the writer's methods."""
    tokenizer, config = (json.loads((folder / f"tokenizer{end}.json").read_text()) for end in ("", "_config"))
    ids, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    return {
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "qwen2",
        "token_list": tokens,
        "token_types": [CONTROL if token in special else NORMAL for token in tokens],
        "token_merges": tokenizer["model"]["merges"],
        "bos_token_id": ids[config["bos_token"]],
        "eos_token_id": ids[config["eos_token"]],
        "chat_template": config["chat_template"],
        "sampling_temp": 0.7,
    }


@pytest.fixture
def files(saved, tmp_path):
    folder = saved("qwen2")
    (folder / "generation_config.json").write_text('{"do_sample": true, "temperature": 0.7}')

    def write(name, change=lambda stated: {}):
        def extend(writer):
            for method, value in (stated_by(folder) | change(stated_by(folder))).items():
                if value is not None:
                    getattr(writer, f"add_{method}")(value)

        return write_gguf(folder, tmp_path / name, extend=extend)

    return folder, write


def swapped(items):
    return [*items[:-2], items[-1], items[-2]]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda stated: {"token_list": swapped(stated["token_list"])}, "tokenizer"),
        (lambda stated: {key: stated[key][:-1] for key in ("token_list", "token_types")}, "tokenizer"),
        (lambda stated: {"token_merges": swapped(stated["token_merges"])}, "tokenizer"),
        (lambda stated: {"token_types": [NORMAL] * len(stated["token_list"])}, "tokenizer"),
        (lambda stated: {"eos_token_id": 9}, "tokenizer"),
        (lambda stated: {"eos_token_id": None}, "tokenizer"),
        (lambda stated: {"add_bos_token": True}, "tokenizer"),
        (lambda stated: {"tokenizer_pre": "llama-bpe"}, "tokenizer"),
        (lambda stated: {"tokenizer_model": "llama"}, "tokenizer"),
        (lambda stated: {"chat_template": "{{ messages }}"}, "chat_template"),
        (lambda stated: {"chat_template": None}, "chat_template"),
        (lambda stated: {"sampling_temp": 0.8}, "generation_config"),
    ],
)
def test_a_change_shows_against_the_folder_and_against_another_file(change, kind, files, diff):
    folder, write = files
    right, wrong = write("right.gguf"), write("wrong.gguf", change)
    for pair in ((folder, wrong), (wrong, folder), (right, wrong)):
        assert {name.partition("/")[0] for name in diff(*pair)["different_values"]} == {kind}
    assert diff(folder, wrong, "--ignore", kind)["equal"]


def test_the_same_is_equal_and_the_verdict_says_what_a_name_hides(files, diff):
    folder, write = files
    right, explicit = write("right.gguf"), write("explicit.gguf", lambda stated: {"add_bos_token": False})
    result = diff(folder, right)
    assert result["equal"] and "tokenizer splits a text" in result["text"].splitlines()[-1]
    assert diff(right, explicit)["equal"]


def test_a_file_without_a_tokenizer_is_said_to_have_none(saved, diff, tmp_path):
    result = diff(folder := saved("qwen2"), write_gguf(folder, tmp_path / "bare.gguf"))
    assert result["equal"] and "the tokenizer (only in A)" in result["unchecked"]
