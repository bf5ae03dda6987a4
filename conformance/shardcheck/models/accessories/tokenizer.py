"""What a tokenizer's files say, in a form that does not depend on which release saved them.

Two folders that give the same table load the same tokenizer. Two that do not may still, and then only
transformers can tell.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from shardcheck.models.accessories import files
from shardcheck.models.accessories.files import TOKENIZER_CONFIG, TOKENIZER_JSON, Folder

# The class that takes tokenizer.json as it is. Any other may build its own steps around the vocabulary.
PLAIN_CLASS = "TokenizersBackend"
_READ_HERE = (TOKENIZER_JSON, TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json")
# Who saved it and where, and the template, which is compared by itself.
_COSMETIC = {"name_or_path", "is_local", "local_files_only", "backend", "processor_class", "chat_template"}
_COSMETIC |= {"special_tokens_map_file", "tokenizer_file", "_commit_hash"}
_DEFAULTS = {
    "clean_up_tokenization_spaces": False,
    "split_special_tokens": False,
    "padding_side": "right",
    "truncation_side": "right",
    "model_max_length": int(1e30),
}
# A model's options that are off at these values.
_OFF = {
    "dropout",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "fuse_unk",
    "byte_fallback",
    "ignore_merges",
}
_ADDS_NOTHING = {
    "single": [{"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
}


def meaning(folder: Folder) -> dict[str, Any]:
    backend = folder.json(TOKENIZER_JSON)
    table = {**_settings(folder, backend), **(of_backend(backend) if backend else {})}
    table |= {key: backend[key] for key in ("padding", "truncation") if backend.get(key)}
    is_whole = bool(backend) and table.get("tokenizer_class") == PLAIN_CLASS
    for name in folder.matching(files.TOKENIZER).keys() - _READ_HERE:
        if not (is_whole and files.OLDER_VOCABULARY.fullmatch(name)):
            table[name] = folder.json(name) if name.endswith(".json") else folder.files[name]
    return table


def of_backend(document: Mapping[str, Any]) -> dict[str, Any]:
    """Of what the tokenizers library saves."""
    model = dict(document["model"])
    vocabulary, merges = model.pop("vocab"), model.pop("merges", [])
    table = {}
    if isinstance(vocabulary, list):
        table["scores"] = [score for _, score in vocabulary]
        vocabulary = {token: number for number, (token, _) in enumerate(vocabulary)}
    added, normalizer = document.get("added_tokens", []), [*_steps(document.get("normalizer"))]
    if not normalizer:
        added = [token | {"normalized": False} for token in added]
    return table | {
        "vocabulary": vocabulary | {token["content"]: token["id"] for token in added},
        "merges": [merge.split(" ") if isinstance(merge, str) else merge for merge in merges],
        "added_tokens": {token["content"]: flags_of(token) for token in added},
        "model": {key: value for key, value in model.items() if value or key not in _OFF},
        "normalizer": normalizer,
        "pre_tokenizer": [*_steps(document.get("pre_tokenizer"))],
        "post_processor": [step for step in _steps(document.get("post_processor")) if _adds_tokens(step)],
        # Bytes are decoded in one way, whatever the options say.
        "decoder": [
            {"type": "ByteLevel"} if step["type"] == "ByteLevel" else step
            for step in _steps(document.get("decoder"))
        ],
    }


def flags_of(token: Mapping[str, Any]) -> list[str]:
    return sorted(key for key, value in token.items() if value is True)


def _steps(step: Mapping[str, Any] | None) -> Iterator[dict[str, Any]]:
    if step and step["type"] == "Sequence":
        (inner,) = (value for value in step.values() if isinstance(value, list))
        yield from (each for one in inner for each in _steps(one))
    elif step:
        yield {key: value for key, value in step.items() if key != "trim_offsets"}


def _adds_tokens(step: Mapping[str, Any]) -> bool:
    return step["type"] != "ByteLevel" and any(step.get(key) != same for key, same in _ADDS_NOTHING.items())


def _settings(folder: Folder, backend: Mapping[str, Any]) -> dict[str, Any]:
    settings = {key: value for key, value in folder.json(TOKENIZER_CONFIG).items() if key not in _COSMETIC}
    if backend:
        # Its post-processor then says that.
        settings = {
            key: each for key, each in settings.items() if key not in ("add_bos_token", "add_eos_token")
        }
    added = {token["id"]: (token["content"], flags_of(token)) for token in backend.get("added_tokens", [])}
    # Where the config lists the added tokens, transformers reads neither of the two older files.
    if (listed := settings.pop("added_tokens_decoder", None)) is None:
        settings |= folder.json("special_tokens_map.json")
        known = {(content, number) for number, (content, _) in added.items()}
        if not known >= {*(older := folder.json("added_tokens.json")).items()}:
            settings["added_tokens.json"] = older
    elif added != {int(number): (token["content"], flags_of(token)) for number, token in listed.items()}:
        settings["added_tokens_decoder"] = listed
    contents = {content for content, _ in added.values()}
    for key, value in settings.items():
        if key.endswith("_token") and isinstance(value, dict) and value.get("content") in contents:
            settings[key] = value["content"]
    older_name = settings.pop("additional_special_tokens", None)
    if more := settings.pop("extra_special_tokens", None) or older_name:
        settings["extra_special_tokens"] = more
    if name := settings.get("tokenizer_class"):
        settings["tokenizer_class"] = name.replace("PreTrainedTokenizerFast", PLAIN_CLASS).removesuffix(
            "Fast"
        )
    elif name := folder.config.get("tokenizer_class"):
        settings["tokenizer_class"] = name
    defaults = _DEFAULTS if settings.get("tokenizer_class") == PLAIN_CLASS else {}
    return {key: value for key, value in settings.items() if key not in defaults or value != defaults[key]}
