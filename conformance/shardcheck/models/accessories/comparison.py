"""Do two folders have one tokenizer, template, generation config and processor? For the judge and diff."""

import json
import re
from collections.abc import Callable, Mapping
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import understanding
from shardcheck.models.accessories import documents, files, tokenizer
from shardcheck.models.accessories.files import Folder
from shardcheck.tensors.digests import digest_bytes

_SHOWN = 60


class Kind(NamedTuple):
    # What its differences are named after, as in `tokenizer/eos_token`.
    name: str
    phrase: str
    files: re.Pattern[str]
    meaning: Callable[[Folder], dict[str, Any]]
    # The function of `library` that has the last word where the files differ.
    loader: str | None = None

    def table(self, folder: Folder) -> dict[str, Any]:
        """Files that cannot be understood are taken byte by byte."""
        try:
            with understanding(self.name, self.phrase):
                return self.meaning(folder)
        except Refusal:
            return folder.matching(self.files)

    def is_in(self, folder: Folder) -> bool:
        return bool(self.table(folder) if self is TEMPLATES else folder.matching(self.files))


TOKENIZER = Kind("tokenizer", "the tokenizer", files.TOKENIZER, tokenizer.meaning, "loaded_tokenizer")
TEMPLATES = Kind("chat_template", "the chat template", files.TEMPLATES, documents.templates)
GENERATION = Kind("generation_config", "the generation config", files.GENERATION, documents.generation)
PROCESSOR = Kind("processor", "the processor", files.PROCESSOR, documents.processor, "loaded_processor")
KINDS = (TOKENIZER, TEMPLATES, GENERATION, PROCESSOR)


class Comparison(NamedTuple):
    # By key, each side as text. None is for a side that lacks the key.
    different: dict[str, tuple[str | None, str | None]]
    # Why transformers did not confirm them, where it might have found the two the same after all.
    doubt: str | None = None


def compare(kind: Kind, a: Folder, b: Folder) -> Comparison:
    """Bytes first, then what the files say, and transformers only if that differs."""
    if not (files.SPELLINGS in a.files and files.SPELLINGS in b.files):
        a, b = (each.without(files.SPELLINGS) for each in (a, b))
    is_one_class = a.config.get("tokenizer_class") == b.config.get("tokenizer_class")
    if kind.loader and is_one_class and a.matching(kind.files) == b.matching(kind.files):
        return Comparison({})
    different = differences(kind.table(a), kind.table(b))
    if not (different and kind.loader):
        return Comparison(different)
    try:
        first = loaded(kind, a)
    except Refusal as refusal:
        return Comparison(different, refusal.message)
    try:
        return Comparison(differences(first, loaded(kind, b)))
    except Refusal as refusal:
        return Comparison(different | {"loading": ("it loads", refusal.message)})


def loaded(kind: Kind, folder: Folder) -> dict[str, Any]:
    """What transformers makes of it. Raises `Refusal`."""
    try:
        from shardcheck.models.accessories import library
    except ImportError as error:
        raise Refusal("transformers is missing or too old; pip install 'shardcheck[models]'") from error
    with understanding(kind.name, kind.phrase):
        table: dict[str, Any] = getattr(library, str(kind.loader))(folder)
    return table


def differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, tuple[str | None, str | None]]:
    found: dict[str, tuple[str | None, str | None]] = {}
    for key in sorted(a.keys() | b.keys()):
        if key not in a or key not in b:
            found[key] = (_text(a[key]), None) if key in a else (None, _text(b[key]))
        elif a[key] != b[key]:
            found[key] = _first_difference(a[key], b[key], "")
    return found


def _first_difference(a: Any, b: Any, place: str) -> tuple[str | None, str | None]:
    """A vocabulary takes one line, however much of it differs."""
    if isinstance(a, list) and isinstance(b, list) and max(len(a), len(b)) > 8:
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if isinstance(a, dict) and isinstance(b, dict):
        key = next(key for key in a | b if key not in a or key not in b or a[key] != b[key])
        place += f"[{_text(key)}]"
        if key in a and key in b:
            return _first_difference(a[key], b[key], place)
        texts = [_text(side[key]) if key in side else "absent" for side in (a, b)]
    elif (texts := [_text(a), _text(b)])[0][:-3] == texts[1][:-3]:
        whole = [_json(a), _json(b)]
        start = max(sum(takewhile(bool, map(eq, *whole))) - _SHOWN // 3, 0)
        texts = ["..." * bool(start) + _cut(each[start:]) for each in whole]
    return f"{place} {texts[0]}".lstrip(), f"{place} {texts[1]}".lstrip()


def _text(value: object) -> str:
    return _cut(_json(value))


def _json(value: object) -> str:
    text = (
        digest_bytes(value)
        if isinstance(value, bytes)
        else json.dumps(value, ensure_ascii=False, default=str)
    )
    return text.encode(errors="backslashreplace").decode()


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."
