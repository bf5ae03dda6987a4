"""Which files these are, and one folder's share of them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from shardcheck.contract.text import clean, parse_json
from shardcheck.models.configs import Config

TOKENIZER_JSON, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
# Whisper's, for scoring a transcript. transformers reads it, and does not save it.
SPELLINGS = "normalizer.json"
GENERATION_FILE = "generation_config.json"
TEMPLATE_FOLDER = "additional_chat_templates"

# What tokenizer.json usually replaces. The names are those of transformers' `vocab_files_names`.
OLDER_VOCABULARY = re.compile(
    r"(\w+_)?vocab(-src|-tgt)?\.(json|txt)|merges\.txt|[\w.-]+\.(model(\.v\w+)?|spm|tiktoken)|bpe\.codes"
    r"|dict\.txt|prophetnet\.tokenizer"
)
VOCABULARY = re.compile(rf"{OLDER_VOCABULARY.pattern}|tokenizer(\.[\d.]+)?\.json|[\w.-]*tekken[\w.-]*\.json")
TOKENIZER = re.compile(
    rf"{VOCABULARY.pattern}|(tokenizer_config|special_tokens_map|added_tokens|normalizer|emoji|byte_maps"
    r"|word_pronunciation|word_shape)\.json"
)
TEMPLATES = re.compile(rf"chat_template\.(jinja|json)|{TEMPLATE_FOLDER}/[^/]+\.jinja")
GENERATION = re.compile(re.escape(GENERATION_FILE))
PROCESSOR = re.compile(r"((video_)?preprocessor|processor|audio_tokenizer)_config\.json")
ANY = re.compile("|".join(each.pattern for each in (TOKENIZER, TEMPLATES, GENERATION, PROCESSOR)))
# What it runs if it is told to trust the folder. One module may import any other.
CODE = re.compile(r"(?!zero_to_fp32)\w+\.py|custom_generate/[\w.-]+")
# The subfolders that those patterns reach into.
FOLDERS = (TEMPLATE_FOLDER, "custom_generate")


class Folder(NamedTuple):
    # By their paths from the model's folder.
    files: Mapping[str, bytes]
    # The model's, which chooses a tokenizer's class and stands in for a generation config.
    config: Config

    def matching(self, pattern: re.Pattern[str]) -> dict[str, bytes]:
        return {name: data for name, data in self.files.items() if pattern.fullmatch(name)}

    def without(self, name: str) -> "Folder":
        return Folder({key: data for key, data in self.files.items() if key != name}, self.config)

    def json(self, name: str) -> Any:
        """An empty table for a file that is not there. Raises `Refusal`."""
        return parse_json(clean(self.files[name])) if name in self.files else {}
