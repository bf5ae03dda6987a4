"""The config and a tokenizer that fits it, as they lie beside a model's weights."""

import json
import string
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import count, product
from typing import Any

from shardcheck.authoring.models.sentencepiece import sentencepiece_file
from shardcheck.models.configs import CONFIG_FILE, Config

# The starts of the model types whose published checkpoints have a SentencePiece file.
_SENTENCEPIECE = (
    *("gemma", "recurrent_gemma", "vaultgemma", "paligemma", "t5gemma"),
    *("llama", "mistral", "mixtral", "phi3", "phimoe", "jamba", "zamba"),
    *("ernie4_5", "internlm", "minicpm", "nemotron"),
)
_NO_SENTENCEPIECE = ("llama4", "mistral4", "nemotron_h")
# Each special token's text, and its id where the config gives none.
_SPECIAL = {"unk": ("<unk>", 0), "bos": ("<s>", 1), "eos": ("</s>", 2), "pad": ("<pad>", None)}
# Converters look these up by name. By the start of the model's class.
_NAMED = {
    "Glm": ("<|endoftext|>", "[gMASK]", "<|user|>", "<|observation|>"),
    "SolarOpen": ("<|endoftext|>", "<|startoftext|>"),
    "Dots3": ("<|endofassistant|>",),
}
_LETTERS = string.ascii_lowercase + string.digits + ".,"
_CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message['role'] + ', ' + message['content'] + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant,' }}{% endif %}"
)
# For a model with no vocabulary.
_SIZE = 64


def side_files(config: Config) -> dict[str, bytes]:
    return dict(_side_files(json.dumps(config)))


@lru_cache(maxsize=64)
def _side_files(config_text: str) -> dict[str, bytes]:
    config = json.loads(config_text)
    kind, text = str(config.get("model_type")), {**config, **(config.get("text_config") or {})}
    is_sentencepiece = kind.startswith(_SENTENCEPIECE) and not kind.startswith(_NO_SENTENCEPIECE)
    size = text.get("vocab_size") or _SIZE
    ids = _special_ids(text, size)
    # Where two have one id, as bos and eos often do, the later names it.
    special = {number: _SPECIAL[role][0] for role, number in ids.items()}
    name = str((config.get("architectures") or [""])[0])
    named = (token for start, tokens in _NAMED.items() if name.startswith(start) for token in tokens)
    special |= dict(zip((n for n in range(size) if n not in special), named, strict=False))
    # What stands for a space.
    plain = _plain_tokens("▁" if is_sentencepiece else "Ġ")
    tokens = [special.get(number) or next(plain) for number in range(size)]
    tokenizer = _tokenizer(tokens, special, special[ids["unk"]], is_sentencepiece)
    adds_bos = is_sentencepiece or kind.startswith("deepseek")
    documents = {
        CONFIG_FILE: config,
        "tokenizer.json": tokenizer | (_starting_with(special[ids["bos"]], ids["bos"]) if adds_bos else {}),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            **{f"{role}_token": special[number] for role, number in {"pad": ids["unk"], **ids}.items()},
            "add_bos_token": adds_bos,
            "chat_template": _CHAT_TEMPLATE,
        },
    }
    files = {name: json.dumps(document, indent=2).encode() + b"\n" for name, document in documents.items()}
    return files | ({"tokenizer.model": sentencepiece_file(tokens, ids)} if is_sentencepiece else {})


def _special_ids(config: Config, size: int) -> dict[str, int]:
    stated = {role: config.get(f"{role}_token_id") for role in ("pad", "bos", "eos")}
    firsts = {role: ids[0] if isinstance(ids, list) and ids else ids for role, ids in stated.items()}
    ids = {role: number for role, number in firsts.items() if type(number) is int and 0 <= number < size}
    for role, (_, usual) in _SPECIAL.items():
        if role not in ids and usual is not None:
            free = (
                number for number in (usual, *range(size)) if number < size and number not in ids.values()
            )
            ids[role] = next(free, 0)
    return ids


def _plain_tokens(space: str) -> Iterator[str]:
    """Each one after the letters is an earlier one and a letter, so a merge can make it."""
    yield space
    yield from _LETTERS
    for length in count(1):
        yield from (space + "".join(word) for word in product(string.ascii_lowercase, repeat=length))


def _starting_with(token: str, number: int) -> dict[str, Any]:
    start = {"SpecialToken": {"id": token, "type_id": 0}}
    a, b = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    special = {token: {"id": token, "ids": [number], "tokens": [token]}}
    rule = {"single": [start, a], "pair": [start, a, start, b], "special_tokens": special}
    return {"post_processor": {"type": "TemplateProcessing", **rule}}


def _tokenizer(
    tokens: list[str], special: Mapping[int, str], unknown: str, is_sentencepiece: bool
) -> dict[str, Any]:
    decoder: dict[str, Any]
    if is_sentencepiece:
        splitter = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
        decoder = {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, splitter]}
    else:
        splitter = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
        decoder = splitter
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    merged = [token for number, token in enumerate(tokens) if number not in special and len(token) > 1]
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": token, **flags, "special": True}
            for number, token in sorted(special.items())
        ],
        "pre_tokenizer": splitter,
        "decoder": decoder,
        "model": {
            "type": "BPE",
            "unk_token": unknown,
            "byte_fallback": is_sentencepiece,
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": [f"{token[:-1]} {token[-1]}" for token in merged],
        },
    }
