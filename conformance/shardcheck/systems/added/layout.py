"""Making a form of a plug-in's function, and the names of its files."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from string import Formatter
from typing import TypeAlias

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.forms.catalogue import register_form
from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.forms.form import Form
from shardcheck.models.model import Model
from shardcheck.tensors.views import View, names_in

Hold: TypeAlias = Callable[[Model, Settings], Sequence[Mapping[str, View]]]


def add_form(
    name: str, hold: Hold, *, file: str, sizes: Sequence[str] = (), sweep: Sequence[Settings] = ({},)
) -> None:
    """`hold(model, settings)` gives each rank's tensors as views, or raises `Refusal`.

    `file` is a rank's, with `{rank}` and any of the `sizes` in it. A size is 1 unless given.
    """
    if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        raise InputError(f"{name!r}: a form's name has only small letters, digits and hyphens")
    fields = {field for _, field, _, _ in Formatter().parse(file) if field is not None}
    if (
        "/" in file
        or not file.endswith((".safetensors", ".pt"))
        or not {"rank"} <= fields <= {"rank", *sizes}
    ):
        wanted = "has {rank} and perhaps its sizes, lies in no subfolder, and ends in .safetensors or .pt"
        raise InputError(f"{name}: file is {file!r}; a rank's file {wanted}")
    summary, fixture = f"A plug-in's form, in {file}", "shardcheck.systems.added.fixture"
    register_form(
        FormKind(name, summary, dict.fromkeys(sizes, 1), partial(_hold, hold), sweep, fixture, rank_file=file)
    )
    for settings in sweep:
        Form(name, settings)


def file_of(form: Form, rank: int) -> str:
    return form.kind.rank_file.format(rank=rank, **form.settings)


def numbers_in(kind: FormKind, file: str) -> dict[str, int] | None:
    """The rank and the sizes that a file's name gives, or None if it is not one of this form's."""
    parts = [*Formatter().parse(kind.rank_file)]
    pattern = "".join(re.escape(text) + "([0-9]{1,6})" * bool(field) for text, field, _, _ in parts)
    if not (found := re.fullmatch(pattern, file)):
        return None
    return dict(zip((field for _, field, _, _ in parts if field), map(int, found.groups()), strict=True))


def _hold(hold: Hold, model: Model, settings: Settings) -> Holding:
    ranks = [*hold(model, settings)]
    placed = {name for held in ranks for view in held.values() for name in names_in(view)}
    for name, tensor in model.tensors.items():
        if name not in placed and tensor.optional != "mtp":
            raise Refusal(f"it has no place for {name}")
    return Holding(ranks)
