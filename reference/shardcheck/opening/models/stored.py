"""A checkpoint and a config, as the model's tensors and an account of everything else."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from shardcheck.checkpoints.engine.streaming import read_range
from shardcheck.checkpoints.reading import TRAINING_STATE, Reading
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.outputs import Output, shifted
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.files import naming
from shardcheck.models.configs import CONFIG_FILE, Config
from shardcheck.models.defaults import check_layers
from shardcheck.models.from_transformers.describing import model_of
from shardcheck.models.model import Model
from shardcheck.models.quantisation import MLX_KEY, QUANTIZATION_KEY
from shardcheck.models.quantised_modules import activation_scales
from shardcheck.models.settings import in_effect
from shardcheck.models.settings.comparison import contradictions
from shardcheck.opening.formats import collector_paused
from shardcheck.opening.models.assembly import Copies, assemble
from shardcheck.opening.models.configs import ConfigFile, given_config, is_for_transformers, own_config
from shardcheck.opening.models.quantisers import quantisation_clashes, quantisation_of, zero_biases
from shardcheck.opening.models.recognition import PLAIN_DTYPES, recognise
from shardcheck.systems.hf.loading import RECOMPUTED
from shardcheck.tensors.views import View, Whole, first_name

# Worked out from the config, so a form may leave them out.
_DERIVED = re.compile(rf"{RECOMPUTED.pattern}|rope_freqs\.weight")
# Published checkpoints lack these, and transformers makes them up: zeros, and noise that only training uses.
_MADE_UP = re.compile(r"final_logits_bias|(\w+\.)?masked_spec_embed")
_SAMPLE = 2**16


@dataclass
class StoredModel:
    checkpoint: Checkpoint
    form: str
    # As the config has it.
    described: Model
    # With the schemes of the weights that are quantised here.
    model: Model
    # Under the model's names. A quantised weight is its codes, scales and so on.
    tensors: dict[str, Output]
    copies: list[Copies]
    # The tensors of an adapter that is not merged, as `adapter/KEY`.
    adapter: dict[str, Output]
    # What is stored and is neither the model's nor training state.
    unknown: dict[str, Output]
    # The names among `tensors` and `unknown` that the model's values do not depend on.
    spare: set[str]
    # The model's tensors that are not stored, or not all of. Each with its optional group, if that is absent.
    lacking: dict[str, str | None]
    # Where what it says of itself is not what the config says: a sentence for each key.
    clashes: dict[str, str]
    # The copies that a rank should have and does not, each with the model's tensor.
    lost_copies: dict[str, str]
    # As in `Reading`.
    wrapped: Mapping[str, str]
    # Phrases.
    left_aside: list[str]
    unchecked: Sequence[str] = ()
    # As in `Reading`. `tensors` has the function's results.
    functions: dict[str, tuple[str, float]] = field(default_factory=dict)
    unstored: Collection[str] = ()

    def __post_init__(self) -> None:
        # A kernel adds 1 to a centred norm. That rounds, so it is done to whichever side lacks it.
        self._undo([name for name, (kind, by) in self.functions.items() if kind == "add" and by < 0])

    def undo_functions(self) -> None:
        """For whatever needs the model's own values."""
        self._undo([*self.functions])

    def _undo(self, names: Sequence[str]) -> None:
        for name in names:
            function, constant = self.functions.pop(name)
            if function != "add":
                cause = f"holds {name} only after {function}, which rounds and cannot be undone"
                raise InputError(f"{self.checkpoint.source.path}: {cause}")
            if name in self.tensors:
                self.tensors[name] = shifted(self.tensors[name], -constant)

    def chosen_copies(self, selection: Selection) -> list[Copies]:
        return [
            each for each in self.copies if selection.keeps(each.of) and not selection.ignores(each.names[1])
        ]

    def chosen_clashes(self, selection: Selection) -> list[str]:
        return [text for key, text in self.clashes.items() if not selection.ignores(f"{CONFIG_FILE}/{key}")]

    def holds(self, group: str) -> bool:
        """Whether it has any tensor of this optional group."""
        return any(name in self.tensors for name in self.stored_names(group))

    def stored_names(self, group: str) -> list[str]:
        weights = [name for name, tensor in self.model.tensors.items() if tensor.optional == group]
        return weights + [each.name(name) for name in weights for each in self.model.stored_as.get(name, ())]

    @property
    def may_be_quantised(self) -> bool:
        return bool(self.model.schemes) or self.checkpoint.format == "gguf"

    def cast_dtypes(self) -> list[str]:
        """Of the weights that transformers loads in the config's dtype, in the order of their names."""
        names = (n for n, t in self.model.tensors.items() if t.is_cast and n not in self.model.schemes)
        return [self.tensors[name].info.dtype for name in sorted(names) if name in self.tensors]

    def activation_scales(self) -> dict[str, Output]:
        return {name: self.unknown[name] for name in sorted(activation_scales(self.model, self.unknown))}

    def unmatched(self, other: "StoredModel") -> list[str]:
        """Its spare tensors that the other side lacks."""
        theirs = other.tensors.keys() | other.unknown
        return sorted(self.spare & (self.tensors.keys() | self.unknown) - theirs)

    def misnamed(self, selection: Selection) -> list[str]:
        """A loader would not find these weights, and may leave them at random values."""
        names = sorted(name for name, own in self.wrapped.items() if selection.stripped(name) != own)
        if not names or not is_for_transformers(self.checkpoint.source):
            return []
        count = f"{len(names)}, such as {names[0]}"
        return [f"names have a prefix or wrapper that transformers does not save ({count})"]

    def untie(self, head: str, embedding: str) -> None:
        """Give it the head as a tensor of its own."""
        model = self.model
        self.model = replace(model, tensors={**model.tensors, head: model.tensors[embedding]})
        names = [(head, embedding)]
        if scheme := model.schemes.get(embedding):
            self.model = replace(self.model, schemes={**model.schemes, head: scheme})
            names = [(each.name(head), each.name(embedding)) for each in scheme.companions]
        self.tensors |= {new: self.tensors[old] for new, old in names if old in self.tensors}


def open_alone(checkpoint: Checkpoint, config: str | Path | None) -> tuple[StoredModel, ConfigFile]:
    """By the config at this path, or else by its own."""
    own = own_config(checkpoint.source)
    if not (chosen := given_config(config) if config else own):
        raise InputError(f"{checkpoint.source.path}: has no {CONFIG_FILE}; give one with --config")
    return open_by(checkpoint, chosen, own), chosen


def open_by(
    checkpoint: Checkpoint, config: ConfigFile, own: ConfigFile | None, known: Model | None = None
) -> StoredModel:
    """`config` describes the model, but the checkpoint's `own` knows best how it is quantised."""
    quantisation = quantisation_of(checkpoint, own)
    values = {**config.values, QUANTIZATION_KEY: quantisation} if quantisation else config.values
    return open_model(checkpoint, values, config.file.path, bool(quantisation), known)


def open_model(
    checkpoint: Checkpoint,
    config: Config,
    origin: object,
    is_quantised: bool = False,
    known: Model | None = None,
) -> StoredModel:
    """Reads no weights. `origin` is where the config is from. Raises `Refusal`.

    `known` spares describing a large model a second time, if it has this config.
    """
    quantisation = config.get(QUANTIZATION_KEY)
    # Another checkpoint's quantisation says nothing of plain weights.
    if not is_quantised and all(each.info.dtype in PLAIN_DTYPES for each in checkpoint.tensors.values()):
        quantisation = None
    with collector_paused():
        with naming(origin):
            check_layers(config)
            plain = {key: value for key, value in config.items() if key not in (QUANTIZATION_KEY, MLX_KEY)}
            model = known if known and known.config == plain else model_of(plain)
        with naming(f"{checkpoint.source.path}, read by {origin}"):
            reading = recognise(checkpoint, model, quantisation)
            views = {name: view for name, view in reading.views.items() if name in checkpoint.tensors}
            _check_fit(checkpoint, reading.model, views)
        for head in _heads_of_their_own(checkpoint, reading.model):
            reading = replace(reading, model=_untied(reading.model, head))
            views[head] = Whole(views[head].shape, views[head].dtype, head)
        return _account(checkpoint, model, reading, views)


def _heads_of_their_own(checkpoint: Checkpoint, model: Model) -> Iterator[str]:
    """transformers unties a stored head that differs, as Flan-T5's does. A late difference is a fault."""
    for head, owner in model.ties.items() if is_for_transformers(checkpoint.source) else ():
        if {head, owner} <= checkpoint.tensors.keys() and owner not in model.schemes:
            first, second = checkpoint.whole(head), checkpoint.whole(owner)
            count = min(math.prod(first.info.shape), _SAMPLE)
            if (
                first.info == second.info
                and (read_range(first, 0, count) != read_range(second, 0, count)).any()
            ):
                yield head


def _untied(model: Model, head: str) -> Model:
    tensor = model.tensors[model.ties[head]]
    in_memory = {**model.in_memory, head: Whole(tensor.shape, tensor.dtype, head)}
    ties = {name: owner for name, owner in model.ties.items() if name != head}
    return replace(model, tensors={**model.tensors, head: tensor}, in_memory=in_memory, ties=ties)


def _check_fit(checkpoint: Checkpoint, model: Model, views: Mapping[str, View]) -> None:
    if not views:
        example = f", such as {min(checkpoint.tensors)!r}," if checkpoint.tensors else ""
        hint = "say how the names map with --statements"
        raise Refusal(f"none of its tensors{example} has a name that a known form gives this model; {hint}")
    for name, view in views.items():
        shape, dtype = checkpoint.tensors[name].info
        if shape != view.shape:
            raise Refusal(
                f"{name} is {list(shape)}, and the config calls for {list(view.shape)}", "shape_mismatch"
            )
        if dtype != view.dtype and not (dtype in PLAIN_DTYPES and view.dtype in PLAIN_DTYPES):
            is_plain = first_name(view) in model.tensors and first_name(view) not in model.schemes
            cause = (
                f"no {QUANTIZATION_KEY} says what that stands for" if is_plain else f"should be {view.dtype}"
            )
            raise Refusal(f"{name} is {dtype}, and {cause}", "dtype_mismatch")


def _account(
    checkpoint: Checkpoint, described: Model, reading: Reading, views: Mapping[str, View]
) -> StoredModel:
    model, assembled = reading.model, assemble(checkpoint, views)
    wanted: dict[str, str | None] = {}
    spare: set[str] = set()
    for weight, tensor in model.tensors.items():
        companions = model.stored_as.get(weight, ())
        wanted |= dict.fromkeys([each.name(weight) for each in companions] or [weight], tensor.optional)
        spare |= {each.name(weight) for each in companions if not each.shapes_value}
    for name in filter(_MADE_UP.fullmatch, model.tensors):
        wanted[name], held = name, assembled.tensors.get(name)
        if not (held and name.endswith("bias") and read_range(held, 0, math.prod(held.info.shape)).any()):
            spare.add(name)
    spare |= {name for name, group in wanted.items() if group == "unsaved"}
    begun = {wanted[name] for name in (*assembled.tensors, *assembled.partial)}
    lacking = {
        n: None if group in begun else group for n, group in wanted.items() if n not in assembled.tensors
    }
    # Of two under one key, the other stays unknown.
    adapter = {name: stored for stored, name in reading.adapter.items()}
    others = checkpoint.tensors.keys() - views.keys() - {*reading.idle, *adapter.values()}
    state = set(filter(TRAINING_STATE.fullmatch, others))
    unknown = {}
    for stored in sorted(others - state):
        name = stored.removeprefix(reading.prefix)
        # `lm_head.weight` may lie beside `module.lm_head.weight`.
        while name in wanted or name in model.ties or name in unknown or name in adapter:
            name += "'"
        unknown[name] = checkpoint.whole(stored)
    absent = (item for item in reading.views.items() if reading.needs_all and item[0] not in views)
    counts = {"tensors of training state": len(state), "tensors of bookkeeping": len(reading.idle)}
    counts["elements of padding"] = sum(assembled.padding.values())
    clashes = contradictions(reading.stated, in_effect(model.config)) if reading.stated else {}
    return StoredModel(
        checkpoint,
        reading.form,
        described,
        model,
        {name: assembled.tensors[name] for name in wanted if name in assembled.tensors},
        assembled.copies,
        {name: checkpoint.whole(stored) for name, stored in adapter.items()},
        unknown,
        spare
        | set(filter(_DERIVED.fullmatch, unknown))
        | set(filter(model.is_unread, unknown))
        | zero_biases(model, unknown)
        | activation_scales(model, unknown),
        lacking,
        clashes | dict(reading.clashes) | quantisation_clashes(checkpoint, model, unknown),
        {name: first_name(view) for name, view in absent if first_name(view) in assembled.tensors},
        reading.wrapped,
        [f"{what} ({count})" for what, count in counts.items() if count],
        reading.unchecked,
        dict(reading.functions),
        reading.unstored,
    )
