"""The tokenizer, chat templates and sampling settings in a GGUF file, against another's or a folder's."""

import math
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import understanding
from shardcheck.models.accessories import documents
from shardcheck.models.accessories.comparison import (
    GENERATION,
    TEMPLATES,
    TOKENIZER,
    Comparison,
    Kind,
    differences,
    loaded,
)
from shardcheck.models.accessories.files import TOKENIZER_CONFIG, TOKENIZER_JSON, Folder
from shardcheck.systems.gguf.reader import metadata_under

_PREFIXES = {
    TOKENIZER: "tokenizer.ggml.",
    TEMPLATES: "tokenizer.chat_template",
    GENERATION: "general.sampling.",
}
_SENTENCEPIECE, _BYTE_PAIRS = "llama", "gpt2"
# What llama.cpp takes for a key that is absent.
_DEFAULTS: dict[str, dict[str, Any]] = {
    _SENTENCEPIECE: {"bos_token_id": 1, "eos_token_id": 2, "add_bos_token": True, "add_space_prefix": True},
    _BYTE_PAIRS: {"bos_token_id": 11, "eos_token_id": 11, "add_bos_token": False, "add_space_prefix": False},
}
# The values of `pre` under which it starts with a BOS unless it is told not to.
_STARTS_WITH_BOS = re.compile(
    r"llama(3|-v3|-bpe)|falcon(3|-h1)|midm-2\.0|jina-v5-nano|lfm2|tekken.*|pixtral|chameleon|nemotron-3\.5-embed"
)
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
_NORMAL, _UNUSED, _MATCHED_WHOLE = 1, 5, (2, 3, 4)
# Under llama.cpp's names, with transformers' names and defaults.
_SAMPLING = {"temp": ("temperature", 1), "top_k": ("top_k", 50), "top_p": ("top_p", 1), "min_p": ("min_p", 0)}


def table_of(kind: Kind, checkpoint: Checkpoint) -> dict[str, Any]:
    """Empty if the file has nothing of this kind."""
    stated = metadata_under(checkpoint.source, _PREFIXES[kind]) if kind in _PREFIXES else {}
    if kind is TEMPLATES:
        texts = {name[1:] or "default": text for name, text in stated.items() if name[:1] in ("", ".")}
        return {name: documents.as_jinja_reads(str(text)) for name, text in texts.items()}
    if kind is TOKENIZER and "tokens" in stated:
        defaults = {"add_eos_token": False, **_DEFAULTS.get(str(stated.get("model")), {})}
        if _STARTS_WITH_BOS.fullmatch(str(stated.get("pre"))):
            defaults["add_bos_token"] = True
        return defaults | stated
    return stated if kind is GENERATION else {}


def compare(
    kind: Kind, a: dict[str, Any] | Folder, b: dict[str, Any] | Folder
) -> tuple[Comparison, list[str]]:
    """A GGUF file is given as its `table_of`. Also returns a phrase for each thing that is not compared."""
    if isinstance(b, Folder):
        comparison, left = compare(kind, b, a)
        return Comparison(
            {key: (second, first) for key, (first, second) in comparison.different.items()}
        ), left
    if not isinstance(a, Folder):
        return Comparison(differences(a, b)), []
    if kind is TEMPLATES:
        own = {re.sub("[^A-Za-z0-9]", "_", name): text for name, text in kind.table(a).items()}
        return Comparison(differences(own, b)), []
    left = []
    with understanding(kind.phrase, "what llama.cpp and transformers read"):
        pairs = [*(_tokenizers if kind is TOKENIZER else _sampling)(a, b, left)]
    ours, theirs = ({pair[0]: pair[side] for pair in pairs if pair[side] is not None} for side in (1, 2))
    return Comparison(differences(ours, theirs)), left


def _sampling(folder: Folder, stated: Mapping[str, Any], left: list[str]) -> Iterator[tuple[str, Any, Any]]:
    table = GENERATION.table(folder)
    for name, (key, default) in _SAMPLING.items():
        value = table.pop(key, default)
        # GGUF keeps a float in 32 bits.
        if not math.isclose(value, stated.get(name, default), rel_tol=2**-23):
            yield key, value, stated.get(name)
    if any(not key.endswith("_token_id") and key != "do_sample" for key in table):
        left.append("the generation config's keys that GGUF does not keep")


def _tokenizers(folder: Folder, stated: Mapping[str, Any], left: list[str]) -> Iterator[tuple[str, Any, Any]]:
    """Each key with the folder's value and the file's, where they may differ."""
    try:
        table = TOKENIZER.table(folder) if TOKENIZER_JSON in folder.files else loaded(TOKENIZER, folder)
    except Refusal:
        table = {}
    if stated.get("model") not in _DEFAULTS or "vocabulary" not in table:
        left.append(TOKENIZER.phrase)
        return
    left.append("how the GGUF file's tokenizer splits a text into words")
    yield from _vocabularies(folder, table, stated)
    yield from _special_tokens(folder, table, stated)
    if any(step["type"] == "ByteLevel" for step in table.get("decoder", ())):
        yield "model", _BYTE_PAIRS, stated["model"]
    if stated["model"] == _BYTE_PAIRS:
        merges = [" ".join(part.replace(" ", "Ġ") for part in pair) for pair in table.get("merges", ())]
        yield "merges", merges, stated.get("merges", [])
    elif scores := _scores(folder):
        types = stated.get("token_type") or [_NORMAL] * len(scores)
        plain = [number for number, kind in enumerate(types[: len(scores)]) if kind == _NORMAL]
        theirs = stated.get("scores") or [0.0] * len(types)
        yield "scores", {n: scores[n] for n in plain}, {n: theirs[n] for n in plain}
    else:
        left.append("the scores of its tokens")


def _vocabularies(
    folder: Folder, table: Mapping[str, Any], stated: Mapping[str, Any]
) -> Iterator[tuple[str, Any, Any]]:
    tokens, added = stated["tokens"], {table["vocabulary"][token] for token in table["added_tokens"]}
    types = stated.get("token_type") or [_NORMAL] * len(tokens)
    # The model has no row for a token beyond its size.
    size = max(len(tokens), folder.config.get("vocab_size") or math.inf)
    ours = {number: token for token, number in table["vocabulary"].items() if number < size}
    theirs = {n: token for n, token in enumerate(tokens) if n in ours or types[n] != _UNUSED}
    # llama.cpp matches an added token against the text as it was typed.
    theirs |= {n: ours[n] for n in added & theirs.keys() if theirs[n] == ours[n].replace("▁", " ")}
    yield "vocabulary", ours, theirs
    # SentencePiece may mark more tokens than tokenizer.json lists.
    ids = sorted(ours.keys() & theirs if stated["model"] == _BYTE_PAIRS else added & theirs.keys())
    whole = {n for n in ids if types[n] in _MATCHED_WHOLE}
    yield "added_tokens", {n: ours[n] for n in ids if n in added}, {n: ours[n] for n in ids if n in whole}


def _special_tokens(
    folder: Folder, table: Mapping[str, Any], stated: Mapping[str, Any]
) -> Iterator[tuple[str, Any, Any]]:
    templates = [step.get("single", ()) for step in table.get("post_processor", ())]
    for role, place in (("bos", 0), ("eos", -1)):
        adds = any(not pieces or "SpecialToken" in pieces[place] for pieces in templates)
        # Releases of transformers differ on which of the two counts.
        if stated[key := f"add_{role}_token"] not in (adds, folder.json(TOKENIZER_CONFIG).get(key)):
            yield key, adds, stated[key]
    for role, name in _ROLES.items():
        token, key = table.get(f"{role}_token"), f"{role}_token_id"
        ids = [table["vocabulary"].get(token.get("content") if isinstance(token, dict) else token)]
        # The converter turns to the config for a token that the tokenizer does not list as added.
        ids += value if isinstance(value := folder.config.get(key), list) else [value]
        ids = [number for number in ids if number is not None]
        is_used = role != "bos" or stated["add_bos_token"] or ids[:1] == [table["vocabulary"].get(str(token))]
        if ids and is_used and stated.get(f"{name}_token_id", ids[0]) not in ids:
            yield key, ids[0], stated[f"{name}_token_id"]


def _scores(folder: Folder) -> list[float]:
    """Only SentencePiece's own file has them."""
    if "tokenizer.model" not in folder.files or not find_spec("sentencepiece"):
        return []
    import sentencepiece

    try:
        pieces = sentencepiece.SentencePieceProcessor(model_proto=folder.files["tokenizer.model"])
    except RuntimeError:
        return []
    return [pieces.get_score(number) for number in range(len(pieces))]
