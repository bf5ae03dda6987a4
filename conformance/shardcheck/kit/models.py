"""What a `convert_model` request offers, and the ways in which its method may answer."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from shardcheck.contract.errors import Unsupported
from shardcheck.contract.operations import Answer
from shardcheck.forms import conversion
from shardcheck.forms.form import Form
from shardcheck.kit.request import Request
from shardcheck.tensors import tensorfile
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.dtypes import Array

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class ModelRequest(Request):
    @property
    def checkpoint(self) -> Path:
        """The source, a folder in its real format."""
        if not (folder := conversion.source_folder(self.root)).exists():
            raise Unsupported(f"no files can hold {self.source_form}: only state_dict() has it")
        return folder

    @property
    def previous(self) -> Path | None:
        """An older checkpoint, to load into the same engine first."""
        return self.root / conversion.PREVIOUS_FOLDER if self.document.get("reload") else None

    @property
    def sleeps(self) -> bool:
        """Whether the engine is to sleep and wake between `previous` and `checkpoint`."""
        return bool(self.document.get("sleep"))

    @property
    def model(self) -> Path:
        """A folder with only the config and the tokenizer."""
        return self.root / conversion.MODEL_FOLDER

    @cached_property
    def fragments(self) -> NoReturn:
        raise TypeError(
            "a model request has no fragments: read request.checkpoint or request.state_dict(rank)"
        )

    @cached_property
    def targets(self) -> NoReturn:
        raise TypeError("a model request has no targets: return the dict or the path, with no request.answer")

    @cached_property
    def source_form(self) -> Form:
        return Form.of(self.document["source_form"])

    @cached_property
    def target_form(self) -> Form:
        return Form.of(self.document["target_form"])

    def state_dict(self, rank: int, chunk: int = 0) -> dict[str, "torch.Tensor"]:  # type: ignore[override]
        """One source rank's tensors under its own names, to leave unchanged. `chunk` is a virtual stage."""
        if rank in self.document["missing_ranks"]:
            raise Unsupported("the source lacks a rank, which only its files can show")
        if self.document.get("unfinished"):
            raise Unsupported("the save was interrupted, which only its files can show")
        ranks, chunks = self.document["source_ranks"], self.source_form.settings.get("vpp", 1)
        if rank not in range(ranks) or chunk not in range(chunks):
            raise IndexError(f"state_dict({rank}, {chunk}): the source has {ranks} ranks of {chunks} chunks")
        prefix = f"rank{rank}/" + f"model{chunk}." * (chunks > 1)
        names = [name for name in self._stored if name.startswith(prefix)]
        self._handed_out.update({n: to_torch(self._stored[n]) for n in names if n not in self._handed_out})
        return {name.removeprefix(prefix): self._handed_out[name] for name in names}

    def _changed(self) -> list[str]:
        """The tensors that were handed out, and are no longer as they were."""
        pairs = ((name, to_numpy(tensor), self._stored[name]) for name, tensor in self._handed_out.items())
        return [n for n, a, b in pairs if (a.dtype, a.shape, a.tobytes()) != (b.dtype, b.shape, b.tobytes())]

    @cached_property
    def _stored(self) -> dict[str, Array]:
        stored = tensorfile.decode((self.root / conversion.RANKS_FILE).read_bytes())
        # As in a state dict, layer 2 comes before layer 10.
        return dict(sorted(stored.items(), key=lambda item: re.sub(r"\d+", lambda n: n[0].zfill(6), item[0])))

    @cached_property
    def _handed_out(self) -> dict[str, "torch.Tensor"]:
        return {}


def model_answer(request: ModelRequest, returned: object) -> Answer:
    """What `convert_model` returned, in the protocol's terms."""
    facts: dict[str, Any] = {}
    if changed := request._changed():
        facts["changed"] = changed
    if isinstance(returned, str | os.PathLike):
        return Answer(facts=facts | {"path": os.fspath(Path(returned).absolute())})
    if isinstance(returned, Mapping):
        return Answer(_weights(returned), facts | {"held": "whole"})
    if isinstance(returned, Sequence):
        ranks = conversion.by_rank([*map(_without_chunks, returned)])
        return Answer(ranks, facts | {"held": "ranks"})
    if returned is not None:
        wanted = "None, a path, a dict of whole tensors, or a list with a dict for each rank"
        raise TypeError(f"convert_model() returned {type(returned).__name__}, not {wanted}")
    return Answer(facts=facts)


def _without_chunks(held: object) -> Mapping[str, Any]:
    """A rank with virtual stages may give a list, with a dict for each."""
    if isinstance(held, Mapping):
        return _weights(held)
    if not isinstance(held, Sequence) or not all(isinstance(chunk, Mapping) for chunk in held):
        raise TypeError(
            f"convert_model() returned a list with a {type(held).__name__}, not a dict for each rank"
        )
    if len(held) == 1:
        return _without_chunks(held[0])
    return {
        f"model{n}.{name}": tensor for n, chunk in enumerate(held) for name, tensor in _weights(chunk).items()
    }


def _weights(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """A module's extra state, which Megatron's layers all have, is no part of the model."""
    return {name: value for name, value in state.items() if not str(name).endswith("._extra_state")}
