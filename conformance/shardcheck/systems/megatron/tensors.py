"""A model's tensors as each Megatron rank holds them, and as torch_dist stores them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, groupby, pairwise

from shardcheck.models.companions import with_companions
from shardcheck.models.model import Model
from shardcheck.models.roles import Layer
from shardcheck.systems.megatron.checks import check, roles_of, stated
from shardcheck.systems.megatron.hybrid import FINAL_NORM, halved
from shardcheck.systems.megatron.layers import FUSED_NORMS, MTP_ROLES, ROWS, Parameter, layer_parameters
from shardcheck.systems.megatron.run import Run
from shardcheck.tensors import views
from shardcheck.tensors.boxes import Box
from shardcheck.tensors.views import View

EMBEDDING, HEAD = "embedding.word_embeddings.weight", "output_layer.weight"
GPT_FINAL_NORM = "decoder.final_layernorm.weight"


@dataclass
class _Entry:
    # In its chunk. None for a part of a parameter that torch_dist stores apart.
    name: str | None
    # In torch_dist. None for a copy, which is not stored.
    key: str | None
    parameter: Parameter
    # The ranks that it is cut among.
    count: int
    # Its layer and expert, as far as the key stacks them.
    index: tuple[int, ...] = ()
    ep_rank: int | None = None

    @cached_property
    def shards(self) -> list[View]:
        parts, axis = self.parameter.parts, self.parameter.axis
        if axis is None:
            return [parts[0]] * self.count
        shares = ([views.share(part, axis, n, self.count) for part in parts] for n in range(self.count))
        return [views.concat(own, axis) for own in shares]

    def boxes(self) -> Iterator[tuple[int, Box]]:
        """Each with the number of its shard."""
        parts, axis = self.parameter.parts, self.parameter.axis
        count, axis = (1, 0) if axis is None else (self.count, axis)
        extent = [*parts[0].shape]
        extent[axis] //= count
        for number in range(len(parts) * count):
            offset = (number * length * (n == axis) for n, length in enumerate(extent))
            yield number % count, Box((*self.index, *offset), (*[1] * len(self.index), *extent))


class Tensors:
    """Works out only what it is asked for. Raises `Refusal` if Megatron cannot hold the model so."""

    def __init__(self, model: Model, run: Run) -> None:
        self._model, self._run = model, run
        self._roles = halved(roles_of(model)) if run.is_hybrid else roles_of(model)
        check(self._roles, run)
        self._local_experts = self._roles.expert_count // run.ep
        self._is_stacked = (
            run.stacked_layers and len({(*sorted(one.played),) for one in self._roles.layers}) == 1
        )
        spans = pairwise(accumulate(run.chunks, initial=0))
        self._is_stacked &= not (run.is_hybrid or self._roles.has("delta_out"))
        self._chunks = [[*self._chunk(number, range(*span))] for number, span in enumerate(spans)]
        if prefix := stated(self._roles, "prefix"):
            for entry in chain(*self._chunks):
                entry.name, entry.key = (each and prefix + each for each in (entry.name, entry.key))
        self._chunks[0] += [self._plain(name, view) for name, view in self._roles.carried.items()]

    def of_rank(self, rank: int) -> dict[str, View]:
        """With virtual stages, names start with "model0.", "model1." and so on."""
        run, held = self._run, {}
        place = run.place(rank)
        for number, entries in enumerate(self._chunks[place.pp :: run.pp]):
            prefix = f"model{number}." * (run.vpp > 1)
            for entry in entries:
                if entry.name and entry.ep_rank in (None, place.ep):
                    held[prefix + entry.name] = entry.shards[place.tp if entry.ep_rank is None else place.etp]
        return with_companions(self._model, held)

    def whole(self) -> dict[str, View]:
        """By torch_dist's keys. They do not depend on the numbers of ranks."""
        entries = defaultdict(list)
        for _, key, entry in self._stored():
            entries[key].append(entry)
        return with_companions(self._model, {key: _stacked(some) for key, some in entries.items()})

    def boxes(self) -> dict[str, list[tuple[int, Box]]]:
        """The chunks of each key, with the first rank that holds each."""
        run, boxes = self._run, defaultdict[str, list[tuple[int, Box]]](list)
        for chunk, key, entry in self._stored():
            first = chunk % run.pp * run.ranks_per_stage + (entry.ep_rank or 0) * run.etp
            boxes[key] += [(first + shard, box) for shard, box in entry.boxes()]
        return dict(boxes)

    def _stored(self) -> Iterator[tuple[int, str, _Entry]]:
        return ((n, entry.key, entry) for n, some in enumerate(self._chunks) for entry in some if entry.key)

    def _chunk(self, number: int, layers: range) -> Iterator[_Entry]:
        roles, run = self._roles, self._run
        is_first, is_last = number == 0, number == len(run.chunks) - 1
        has_mtp = bool(roles.mtp) and number == run.mtp_chunk % len(run.chunks)
        if is_first or has_mtp:
            yield self._vocabulary(EMBEDDING, roles.ends["embedding"], is_copy=not is_first)
        for local, layer in enumerate(layers):
            key, index = ("decoder.layers", (layer,)) if self._is_stacked else (f"decoder.layers.{layer}", ())
            yield from self._layer(roles.layers[layer], f"decoder.layers.{local}", key, index)
        if len(roles.layers) - 1 in layers if roles.mtp else is_last:
            yield self._plain(FINAL_NORM if run.is_hybrid else GPT_FINAL_NORM, roles.ends["norm"])
        for depth, mtp in enumerate(roles.mtp if has_mtp else ()):
            yield from self._mtp(mtp, f"mtp.layers.{depth}")
        if is_last and not (roles.tied and is_first):
            yield self._vocabulary(HEAD, roles.ends["head"], is_copy=roles.tied)

    def _mtp(self, layer: Layer, module: str) -> Iterator[_Entry]:
        *before, after = (
            self._plain(f"{module}.{name}", layer.played[role], ROWS if role == "mtp_projection" else None)
            for role, name in MTP_ROLES.items()
        )
        yield from before
        yield from self._layer(layer, f"{module}.{self._run.mtp_module}", f"{module}.transformer_layer")
        yield after

    def _layer(self, layer: Layer, module: str, key: str, index: tuple[int, ...] = ()) -> Iterator[_Entry]:
        run = self._run
        # The local spec saves its norms under the names of TransformerEngine's dense layer, but not with MLA.
        renamed = FUSED_NORMS if not run.te and "kv_down" not in layer.played else {}
        for parameter in layer_parameters(layer, run, self._roles):
            name, expert = parameter.name, parameter.expert
            if parameter.apart:
                # A Mamba mixer holds its convolution's tensors itself.
                own = name.replace("mixer.conv1d.", "mixer.conv1d_")
                yield _Entry(f"{module}.{own}", None, parameter, run.tp)
                for end, part in zip(parameter.apart, parameter.parts, strict=True):
                    yield _Entry(
                        None, f"{key}.{name}.{end}", parameter._replace(parts=(part,)), run.tp, index
                    )
                continue
            if expert is None:
                yield _Entry(f"{module}.{name}", f"{key}.{renamed.get(name, name)}", parameter, run.tp, index)
                continue
            ep_rank, local = divmod(expert, self._local_experts)
            own = f"{name}{local}" if run.grouped_experts else f"local_experts.{local}.{name}"
            names = f"{module}.mlp.experts.{own}", f"{key}.mlp.experts.experts.{name}"
            yield _Entry(*names, parameter, run.etp, (*index, expert), ep_rank)

    def _vocabulary(self, name: str, view: View, is_copy: bool) -> _Entry:
        padded = views.pad(view, ROWS, self._run.padded_vocab)
        return _Entry(name, None if is_copy else name, Parameter(name, (padded,), ROWS), self._run.tp)

    def _plain(self, name: str, view: View, axis: int | None = None) -> _Entry:
        return _Entry(name, name, Parameter(name, (view,), axis), self._run.tp)


def _stacked(entries: Sequence[_Entry], depth: int = 0) -> View:
    if depth == len(entries[0].index):
        return views.concat(entries[0].parameter.parts)
    slices = groupby(entries, key=lambda entry: entry.index[depth])
    return views.stack([_stacked([*some], depth + 1) for _, some in slices])
