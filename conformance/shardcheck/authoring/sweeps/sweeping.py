"""Choosing cases for a pair of forms: each model at a few of the sizes that are left open."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from shardcheck.authoring.operations.convert_model import draft, request_of
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.forms.conversion import Conversion, conversion_of
from shardcheck.forms.form import Form
from shardcheck.models.catalogue import ModelSpec

# What may be left out of a source, and the bug that each exposes. The first that a source can lack is used.
_OMISSIONS = (
    ("no-expert", "*.experts.1.*", "An expert is missing from the source."),
    ("no-k-proj", "*.k_proj.*", "Every key projection is missing from the source."),
    ("no-o-proj", "*.o_proj.*", "Every output projection is missing from the source."),
    ("no-embedding", "*.embed_tokens.*", "The embedding is missing from the source."),
    ("no-norm", "*.input_layernorm.*", "One kind of norm is missing from the source."),
)


def sweep(
    specs: Sequence[ModelSpec], reads: Form, writes: Form, each: int, defects_every: int = 3, **keys: Any
) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Entries for a recipe's `sweep`, up to `each` for a model; and why each model that has none cannot.

    Every entry has the `keys` too.
    """
    sources, targets = (
        _resolved(reads),
        _resolved(writes, as_target=True) if writes.kind.sweeps_as_target else [writes],
    )
    count = max(len(sources), len(targets))
    # Where both sides have sizes, the offset keeps them from always being the same.
    pairs = [(sources[n % len(sources)], targets[(n + 1) % len(targets)]) for n in range(count)]
    entries: list[dict[str, Any]] = []
    misfits, turn = {}, 0
    for spec in specs:
        reasons: list[str] = []
        fitting = list(
            islice(_fitting(spec, [*pairs[turn % count :], *pairs[: turn % count]], reasons, keys), each)
        )
        if not fitting:
            misfits[spec.name] = reasons[0]
            continue
        turn += each + (count % each == 0 and each > 1)
        if defects_every and len({entry["model"] for entry in entries}) % defects_every == 0:
            fitting[0]["defect"] = defects_for(fitting[0], len(entries) // (each * defects_every))
        entries += fitting
    return entries, misfits


def worth_sweeping(specs: Iterable[ModelSpec], reads: Form) -> list[ModelSpec]:
    """The large models are there for the block sizes of quantised weights."""
    return [spec for spec in specs if not spec.for_settings and ("quant" in reads.extras or not spec.large)]


def settings_sweep(
    specs: Iterable[ModelSpec], reads: Form, writes: Form, **keys: Any
) -> list[dict[str, Any]]:
    """One entry for each variant that is there for its settings, if the answer can have a config.

    The files of Megatron and vLLM would have to state those settings too.
    """
    if not writes.name.startswith("hf") or reads.extras or reads.name.startswith(("megatron", "vllm")):
        return []
    return sweep(
        [spec for spec in specs if spec.for_settings], reads, writes, each=1, defects_every=0, **keys
    )[0]


def _resolved(form: Form, as_target: bool = False) -> list[Form]:
    """Each of its sweep's settings, under those that are pinned."""
    defaults = form.kind.settings
    stated = ({k: v for k, v in settings.items() if v != defaults[k]} for settings in form.kind.sweep)
    forms = (Form(form.name, {**settings, **form.given}) for settings in stated)
    return [*{_label(one): one for one in forms if form.admits(one, as_target)}.values()]


def _fitting(
    spec: ModelSpec, pairs: Sequence[tuple[Form, Form]], reasons: list[str], keys: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    own = {**spec.recipe_keys(), **keys}
    for source, target in pairs:
        name = "-".join(filter(None, [spec.name, _label(source), _label(target) and f"to-{_label(target)}"]))
        entry = {"name": name, **own, "source": str(source), "target": str(target)}
        try:
            conversion_of(request_of(entry))
        except Refusal as refusal:
            reasons.append(str(refusal))
        else:
            yield entry


def _label(form: Form) -> str:
    def without(key: str) -> Form:
        return Form(form.name, {k: v for k, v in form.given.items() if k != key})

    # One setting's default may depend on another.
    stated = {k: v for k, v in form.settings.items() if k in form.given and without(k).settings[k] != v}
    words = (f"{key}{value}" if isinstance(value, int) else value for key, value in stated.items())
    return re.sub(r"[^A-Za-z0-9.-]", "-", "-".join(words))


def defects_for(entry: dict[str, Any], turn: int) -> list[dict[str, Any]]:
    """One kind of tensor, taking turns, and one rank."""
    turn %= len(_OMISSIONS)
    tensors = (
        {"kind": "missing_tensors", "name": name, "match": match, "purpose": purpose}
        for name, match, purpose in (*_OMISSIONS[turn:], *_OMISSIONS[:turn])
    )
    ranks = {
        "kind": "missing_ranks",
        "name": "no-rank",
        "ranks": _last_rank_and_its_copies(conversion_of(request_of(entry))),
        "purpose": "A rank's files are missing, and no other rank has its tensors.",
    }
    chosen = (next((d for d in some if _is_defect(entry, d)), None) for some in (tensors, [ranks]))
    return [*filter(None, chosen)]


def _last_rank_and_its_copies(conversion: Conversion) -> list[int]:
    ranks = conversion.source.holding.ranks
    return [rank for rank, held in enumerate(ranks) if held == ranks[-1]]


def _is_defect(entry: dict[str, Any], defect: dict[str, Any]) -> bool:
    try:
        return bool(draft(entry, {k: v for k, v in defect.items() if k not in ("name", "purpose")}).codes)
    except InputError:
        return False
