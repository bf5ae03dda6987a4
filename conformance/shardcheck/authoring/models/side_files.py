"""The config and a small tokenizer, as they lie beside a model's weights."""

import json
import string

from shardcheck.models.configs import CONFIG_FILE, Config, meaning

_SPECIAL = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
# Ġ is a space to a byte-level tokenizer.
_LETTERS = "Ġ" + string.ascii_lowercase + string.digits + ".,"


def side_files(config: Config) -> dict[str, bytes]:
    size = next((size for key, size in meaning(config).items() if key.endswith("vocab_size")), None)
    tokens = [*_SPECIAL.values(), *_LETTERS][:size]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    documents = {
        CONFIG_FILE: config,
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": number, "content": token, **plain, "special": True}
                for number, token in enumerate(_SPECIAL.values())
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {
                "type": "BPE",
                "unk_token": "<unk>",
                "vocab": {token: number for number, token in enumerate(tokens)},
                "merges": [],
            },
        },
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **_SPECIAL},
    }
    return {name: json.dumps(document, indent=2).encode() + b"\n" for name, document in documents.items()}
