"""Whether the tokenizer, chat template and generation config of an answer are the model's, if it has them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import read_whole
from shardcheck.corpus.case import Case
from shardcheck.forms.conversion import MODEL_FOLDER, Conversion
from shardcheck.judge.outcome import WrongAnswer
from shardcheck.models.accessories import files
from shardcheck.models.accessories.comparison import GENERATION, KINDS, TOKENIZER, Comparison, Kind, compare
from shardcheck.models.accessories.files import Folder
from shardcheck.models.accessories.tokenizer import PLAIN_CLASS
from shardcheck.models.settings import with_defaults
from shardcheck.systems.hf.loading import misencoded


def judge_accessories(case: Case, conversion: Conversion, path: Path, config: Any) -> dict[str, bool]:
    """Whether each was judged, by its phrase. `config` is the answer's, and right. Raises `WrongAnswer`."""
    given = {name.removeprefix(f"{MODEL_FOLDER}/"): data for name, data in case.inputs.items()}
    settings = conversion.target.model.config
    ours, theirs = Folder(given, settings), Folder(_files_in(path), config or settings)
    judged = {}
    for kind in KINDS:
        if kind.is_in(theirs) and (kind.is_in(ours) or kind is GENERATION):
            comparison = compare(kind, ours, theirs)
            if comparison.different and kind is GENERATION:
                # A model that was built from the config, and not loaded, saves the config's defaults too.
                built = compare(kind, Folder(given, with_defaults(settings) or settings), theirs)
                comparison = comparison if built.different else built
            different = _certain(comparison, theirs) if kind is TOKENIZER else comparison.different
            for key, (wanted, found) in different.items():
                raise _wrong(kind, key, wanted, found)
            judged[kind.phrase] = not comparison.different
        elif kind is GENERATION:
            # transformers then takes it from the config, whose token ids are judged with its other keys.
            for key, (wanted, found) in compare(kind, ours, theirs).different.items():
                if not key.endswith("_token_id"):
                    raise _wrong(kind, key, wanted, found)
        elif kind.is_in(ours) or kind.is_in(theirs):
            judged[kind.phrase] = False
    return judged


def _wrong(kind: Kind, key: str, wanted: str | None, found: str | None) -> WrongAnswer:
    cause = f"{kind.name}/{key} is {found or 'absent'}, not {wanted or 'absent'}"
    return WrongAnswer(f"{kind.phrase} is not the model's: {cause}")


def _certain(comparison: Comparison, answer: Folder) -> Mapping[str, tuple[str | None, str | None]]:
    """Only transformers knows what one of its classes makes of the files, or what other files hold."""
    if not (comparison.doubt and answer.matching(files.VOCABULARY)):
        return comparison.different
    table = TOKENIZER.table(answer)
    if "vocabulary" in table and table.get("tokenizer_class", PLAIN_CLASS) == PLAIN_CLASS:
        return comparison.different
    telling = ("vocabulary", "merges", "bos_token", "eos_token")
    return {key: pair for key, pair in comparison.different.items() if key in telling and all(pair)}


def _files_in(path: Path) -> dict[str, bytes]:
    found = {}
    for place in (*path.glob("*"), *path.glob(f"{files.TEMPLATE_FOLDER}/*")):
        if files.ANY.fullmatch(name := place.relative_to(path).as_posix()):
            try:
                found[name], _ = read_whole(place)
            except Refusal as refusal:
                raise WrongAnswer(refusal.message.replace(str(path), "output")) from refusal
            if fault := misencoded(name, found[name]):
                raise WrongAnswer(f"transformers cannot read the answer: {fault}")
    return found
