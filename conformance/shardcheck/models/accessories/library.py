"""What transformers makes of a tokenizer's or a processor's files. No code of the folder's is run."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import transformers

from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import clean
from shardcheck.models.accessories import documents, files, tokenizer
from shardcheck.models.accessories.files import TOKENIZER_CONFIG, Folder
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.models.from_transformers.library import asking

# All that AutoTokenizer takes from a model's config. The rest may be slow to build.
_CHOOSING_KEYS = ("model_type", "model_name", "tokenizer_class")
_BEHAVIOUR = (
    *("model_max_length", "padding_side", "truncation_side", "clean_up_tokenization_spaces"),
    *("split_special_tokens", "response_template", "chat_control_tokens", "sanitize_control_tokens"),
)
# Attributes that say where it came from, or that the rest of the table has in a steadier form.
_BOOKKEEPING = {"init_kwargs", "init_inputs", "name_or_path", "files_loaded", "backend", "chat_template"}
_BOOKKEEPING |= {"deprecation_warnings", "verbose", "cache", "total_vocab_size", "_processor_class"}
_BOOKKEEPING |= {"model_input_names"}
_PROBE = "  Hello, WORLD: it's 12345.67 km²\t(naïve 東京 🦙)\r\n\n  end "
_AUTO_CLASSES = {
    "feature_extractor": "AutoFeatureExtractor",
    "image_processor": "AutoImageProcessor",
    "video_processor": "AutoVideoProcessor",
}


def loaded_tokenizer(folder: Folder) -> dict[str, Any]:
    """Under the keys of `tokenizer.meaning`. Raises `Refusal`."""
    if "auto_map" in folder.json(TOKENIZER_CONFIG):
        raise Refusal("the tokenizer names code of its own, which is never run")
    with _written(folder, folder.matching(files.TOKENIZER)) as path, asking("load the tokenizer"):
        loaded = transformers.AutoTokenizer.from_pretrained(path, trust_remote_code=False)
        table: dict[str, Any] = {
            key: getattr(loaded, key, None) for key in _BEHAVIOUR
        } | loaded.special_tokens_map
        table["special_tokens"] = sorted(loaded.all_special_tokens)
        # Whether it gives `token_type_ids`, say.
        table["outputs"] = sorted(loaded.model_input_names)
        if backend := getattr(loaded, "backend_tokenizer", None):
            table |= tokenizer.of_backend(json.loads(backend.to_str()))
        else:
            added = loaded.added_tokens_decoder.values()
            table["added_tokens"] = {str(each): tokenizer.flags_of(each.__getstate__()) for each in added}
            table["vocabulary"] = loaded.get_vocab()
        table |= _own_behaviour(loaded, path)
        # Not every tokenizer takes plain text.
        with suppress(Exception):
            table["a sample's ids"] = loaded.encode(_PROBE)
    return table


def _own_behaviour(loaded: Any, path: str) -> dict[str, Any]:
    """A class that only builds the backend leaves all that it does in there."""
    classes = (each for each in type(loaded).__mro__ if each.__module__.startswith("transformers.models."))
    methods = {name for each in classes for name, value in vars(each).items() if callable(value)}
    if loaded.is_fast and methods <= {
        "__init__",
        "model",
        "slow_tokenizer_class",
        "convert_to_native_format",
    }:
        return {}
    table: dict[str, Any] = {"tokenizer_class": type(loaded).__name__}
    for key, value in vars(loaded).items():
        if hasattr(value, "serialized_model_proto"):
            table[key] = value.serialized_model_proto()
        elif isinstance(value, bool | int | float | str | list | dict) and key not in _BOOKKEEPING:
            is_private = key.startswith("_") and not isinstance(value, str)
            if not (is_private or (isinstance(value, str) and value.startswith(path))):
                table[key] = value
    return table


def loaded_processor(folder: Folder) -> dict[str, Any]:
    """Under the keys of `documents.processor`. Raises `Refusal`."""
    table = documents.processor(folder)
    for section in table.keys() & _AUTO_CLASSES:
        alone = {"preprocessor_config.json": json.dumps(table[section]).encode()}
        with _written(folder, alone) as path, asking("load the processor"):
            auto_class = getattr(transformers, _AUTO_CLASSES[section])
            table[section] = json.loads(
                auto_class.from_pretrained(path, trust_remote_code=False).to_json_string()
            )
    return table


@contextmanager
def _written(folder: Folder, chosen: Mapping[str, bytes]) -> Iterator[str]:
    config = {key: folder.config[key] for key in _CHOOSING_KEYS if key in folder.config}
    with TemporaryDirectory(prefix="shardcheck-") as path:
        Path(path, CONFIG_FILE).write_text(json.dumps(config))
        for name, data in chosen.items():
            Path(path, name).write_bytes(clean(data) if name.endswith(".json") else data)
        yield path
