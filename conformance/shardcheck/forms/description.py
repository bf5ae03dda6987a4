"""What a form is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from shardcheck.models.model import Model
from shardcheck.tensors.boxes import Box, Shape
from shardcheck.tensors.views import View

Settings: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Holding:
    """A model as one system holds it. Its views include the weights' companions."""

    # What each rank has in memory. With virtual stages, names start with "model0.", "model1." and so on.
    ranks: Sequence[Mapping[str, View]]
    # The tensors that its files add up to, or None if they are only each rank's own.
    whole: Mapping[str, View] | None = None
    # Which rank saves which box of each whole tensor, if its files are cut so.
    boxes: Mapping[str, Sequence[tuple[int, Box]]] = field(default_factory=dict)
    # If not None, an answer of whole tensors may use any of these names too, and need have each of
    # the model's tensors only once.
    also: Mapping[str, View] | None = None
    # An answer may have any finite values where these views have zeros.
    padding_is_free: bool = False
    # The ends of names that an answer may have besides, with any values.
    unjudged: tuple[str, ...] = ()
    # From the shapes of an answer: the holding with the choices that it made, if they are others and allowed.
    refit: "Callable[[Mapping[str, Shape]], Holding | None] | None" = None


@dataclass(frozen=True)
class FormKind:
    name: str
    summary: str
    # Its sizes and choices, with their defaults. A tuple lists the choices, the default first.
    settings: Mapping[str, int | tuple[str, ...] | None]
    # Raises `Refusal`, with the reason, if the system cannot hold the model so.
    hold: Callable[[Model, Settings], Holding]
    # The settings that cases try, of those that the user leaves open.
    sweep: Sequence[Settings]
    # The module that writes and reads its files for cases: see `shardcheck.fixtures.saving.Fixture`.
    fixture: str
    # The extras that it can have, such as "quant".
    extras: tuple[str, ...] = ()
    # False if its settings only say how a source is split into files, which no answer is judged on.
    sweeps_as_target: bool = True
    # Fills in settings whose default depends on others.
    resolve: Callable[[Settings], Settings] = dict
    # Sizes that cannot be pinned to "off". A source's files state them, but a target has them only if given.
    asked_of_target: tuple[str, ...] = ()
    # For a form that a plug-in added: the name of each rank's file, with `{rank}` and perhaps its settings.
    rank_file: str = ""
    # The file beside a source's folder that has the number of its iteration.
    tracker: str = ""


@dataclass(frozen=True)
class Extra:
    """A setting that is off unless given, and that gives weights companions."""

    name: str
    choices: tuple[str, ...]
    # The model with those companions in `stored_as`, and the config to match. Raises `Refusal`.
    attach: Callable[[Model, str], Model]
