"""Would a loader take the same from both sides? All but the weights themselves and the config's keys."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.loaded_side import LoadedSide
from shardcheck.commands.diff.operands import Operand
from shardcheck.commands.diff.part_findings import some
from shardcheck.models.accessories import files
from shardcheck.models.accessories.comparison import (
    GENERATION,
    KINDS,
    PROCESSOR,
    TEMPLATES,
    TOKENIZER,
    Comparison,
    Kind,
    compare,
)
from shardcheck.models.accessories.files import Folder
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.systems.gguf import accessories as gguf
from shardcheck.systems.hf.hub_names import ADAPTER_CONFIG

# What --ignore takes for the faults of a folder that transformers cannot load.
_LOADER = "from_pretrained"
_GENERATORS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "EncoderDecoderModel")


@dataclass
class Findings:
    # The parts that were compared here, and so are not to be compared again as they are spelled.
    settled: set[str] = field(default_factory=set)
    # As in the result of a diff.
    different: dict[str, Any] = field(default_factory=dict)
    parts: dict[str, Any] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)


def as_loaded(first: Operand, second: Operand, selection: Selection) -> Findings:
    """Before anything is chosen from their surveys."""
    a, b = LoadedSide(first), LoadedSide(second)
    # With such a prefix the two models do not both lie at the top, and files are matched by their new names.
    is_nested = any("/" in prefix for prefix in selection.prefixes)
    # A plain diff of two GGUF files compares all their metadata.
    if is_nested or (a.gguf and b.gguf and a.gguf.extras.header_metadata):
        return Findings()
    pair = _Pair(a, b, selection)
    pair.check_loading()
    for kind in KINDS:
        (pair.by_meaning if a.parts and b.parts else pair.by_names)(kind)
    return pair.found


class _Pair:
    def __init__(self, a: LoadedSide, b: LoadedSide, selection: Selection) -> None:
        self.a, self.b, self.selection, self.found = a, b, selection, Findings()
        self.folders = Folder(a.files, a.config or b.config), Folder(b.files, b.config or a.config)
        self._both_tokenize = False

    def check_loading(self) -> None:
        if (faults := [*self._faults()]) and self.selection.keeps(_LOADER):
            self.found.faults += faults
        elif faults or any((*self.a.faults.values(), *self.b.faults.values())):
            side = "B" if faults or any(self.b.faults.values()) else "A"
            self.found.unchecked.append(f"the weights that transformers would load from {side}, if any")
        if self.a.config and self.b.lacks_config:
            if self.selection.keeps(CONFIG_FILE):
                self._lacks(CONFIG_FILE, CONFIG_FILE)
            else:
                self.found.unchecked.append("the config (only in A)")
        a, b = self.a.adapter_files, self.b.adapter_files
        if b and ADAPTER_CONFIG in a - b and self.selection.keeps(ADAPTER_CONFIG):
            self._lacks(ADAPTER_CONFIG, ADAPTER_CONFIG)
        elif (
            a
            and ADAPTER_CONFIG in b - a
            and self.a.is_for_transformers
            and self.selection.keeps(ADAPTER_CONFIG)
        ):
            self.found.faults.append(
                f"A: has no {ADAPTER_CONFIG}, so transformers would load only B's adapter"
            )

    def _faults(self) -> Iterator[str]:
        """A fault that both have is no difference. A's is one only if B is for transformers too."""
        a, b = self.a, self.b
        for prefix in (prefix for prefix, fault in b.faults.items() if fault != a.faults.get(prefix)):
            for side, fault in (("A", a.faults.get(prefix)), ("B", b.faults[prefix])):
                yield from [f"{side}: transformers cannot load {prefix or 'it'}: {fault}"] * bool(fault)
        if b.is_for_transformers and "model_type" in b.config and a.parts:
            for fault in sorted(b.misencoded() - a.misencoded()):
                yield f"B: transformers cannot read it: {fault}"

    def by_names(self, kind: Kind) -> None:
        """A saved digest knows each file only as it is spelled, so each must be on both sides."""
        ours, theirs = ({*filter(kind.files.fullmatch, side.places)} for side in (self.a, self.b))
        self._both_tokenize |= kind is TOKENIZER and bool(ours and theirs)
        if not self.b.is_for_transformers:
            return
        if kind is GENERATION and not ours | theirs:
            self.by_meaning(kind)
        for name in sorted(ours - theirs if theirs or kind is not PROCESSOR else ()):
            if self.selection.keeps(name, [kind.name]):
                self._lacks(name, name)
        if self.a.is_for_transformers and (
            ours or kind is GENERATION or (kind is TEMPLATES and self._both_tokenize)
        ):
            for name in (name for name in sorted(theirs - ours) if self.selection.keeps(name, [kind.name])):
                self.found.faults.append(
                    f"B: has {name}, and a saved digest cannot show that A means the same"
                )

    def by_meaning(self, kind: Kind) -> None:
        sides, found = (self.a, self.b), self.found
        names = sorted(filter(kind.files.fullmatch, self.a.names | self.b.names))
        found.settled |= {side.places[name] for side in sides for name in names if name in side.places}
        a, b = (
            gguf.table_of(kind, s.gguf) if s.gguf else f for s, f in zip(sides, self.folders, strict=True)
        )
        own = [kind.is_in(each) if isinstance(each, Folder) else bool(each) for each in (a, b)]
        has, is_wanted, before = (
            self._in_effect(kind, own),
            self.selection.keeps(kind.name, names),
            len(found.different),
        )
        if all(has) and self.selection.ignores(kind.name):
            found.unchecked.append(kind.phrase)
        elif all(has):
            if isinstance(a, Folder) and isinstance(b, Folder):
                comparison, left = compare(kind, a, b), _unread(kind, a, b)
            else:
                comparison, left = gguf.compare(kind, a, b)
            self._add(kind, comparison, names)
            found.unchecked += left * (is_wanted and not comparison.different)
        elif own[0] and self.b.is_for_transformers and kind is not PROCESSOR and is_wanted:
            # One finding says that the tokenizer is gone, and its template with it.
            if kind is not TEMPLATES or not TOKENIZER.is_in(self.folders[0]):
                self._lacks(kind.name, kind.phrase)
        elif any(own):
            found.unchecked.append(f"{kind.phrase} (only in {'A' if own[0] else 'B'})")
        if is_wanted and (len(found.different) > before or not all(has)):
            found.parts |= _unlike_files(kind, *self.folders)

    def _in_effect(self, kind: Kind, own: list[bool]) -> list[bool]:
        """To have no template is a tokenizer's choice, and a config stands in for a generation config."""
        self._both_tokenize |= kind is TOKENIZER and all(own)
        if kind is TEMPLATES and self._both_tokenize:
            return [any(own)] * 2
        generates = any(str(name).endswith(_GENERATORS) for name in self.a.config.get("architectures") or ())
        if kind is GENERATION and (any(own) or generates):
            stands_in = (side.is_for_transformers and bool(side.config) for side in (self.a, self.b))
            return [mine or other for mine, other in zip(own, stands_in, strict=True)]
        return own

    def _add(self, kind: Kind, comparison: Comparison, names: list[str]) -> None:
        homes, left = [*names, *[files.TOKENIZER_CONFIG] * (kind is TEMPLATES)], []
        # Where only the configs have it, their own comparison may give it the same name.
        prefix = (
            CONFIG_FILE if kind is GENERATION and not (names or self.a.gguf or self.b.gguf) else kind.name
        )
        for key, (a, b) in comparison.different.items():
            aliases = [f"{home}/{kind.name if kind is TEMPLATES else key}" for home in homes]
            if self.selection.keeps(name := f"{prefix}/{key}", aliases, homes):
                self.found.different[name] = {"a": a, "b": b}
            else:
                left.append(name)
        self.found.unchecked += [some(left)] * bool(left)
        if comparison.doubt and len(left) < len(comparison.different):
            self.found.advice.append(
                f"only the files of {kind.phrase} were compared, since {comparison.doubt}"
            )

    def _lacks(self, name: str, phrase: str) -> None:
        self.found.faults.append(f"B: lacks {phrase}, which A has; --ignore {name} allows that")
        self.found.settled.add(name)


def _unlike_files(kind: Kind, a: Folder, b: Folder) -> dict[str, Any]:
    statuses = {name: "extra" for name in b.matching(kind.files) if name not in a.files}
    for name, data in a.matching(kind.files).items():
        if b.files.get(name) != data:
            statuses[name] = "different" if name in b.files else "missing"
    return {name: {"status": each, "holds": "settings", "files": [name]} for name, each in statuses.items()}


def _unread(kind: Kind, a: Folder, b: Folder) -> list[str]:
    """Other programs, such as llama.cpp's converter, may prefer these to tokenizer.json."""
    is_replaced = kind is TOKENIZER and files.TOKENIZER_JSON in a.files.keys() & b.files
    older = a.matching(files.OLDER_VOCABULARY).items() if is_replaced else ()
    names = [name for name, data in older if b.files.get(name, data) != data]
    left = [f"{some(names)}, which transformers does not read here"] * bool(names)
    if kind is TOKENIZER and files.SPELLINGS in a.files.keys() ^ b.files:
        left.append(f"{files.SPELLINGS} (only in {'A' if files.SPELLINGS in a.files else 'B'})")
    return left
