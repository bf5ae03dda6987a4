"""Whole tensors under transformers' names, on disk or in memory: its own folders, DCP, FSDP and ZeRO."""

import re
from collections.abc import Iterator

from shardcheck.checkpoints.models.forms.reading import Reading, commonest_prefix
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.forms.hf import HF
from shardcheck.contract.models.following import with_companions
from shardcheck.contract.models.model import Model
from shardcheck.contract.models.views import View, first_name

# torch.compile, activation checkpointing and FSDP1 put these anywhere in a name.
_WRAPPER = re.compile(r"(?<![^.])_(orig_mod|checkpoint_wrapped_module|fsdp_wrapped_module)\.")


def read(checkpoint: Checkpoint, model: Model) -> Reading:
    holding = HF.hold(model, {})
    known = {
        **(holding.whole or {}),
        **(holding.also or {}),
        **with_companions(model, dict(mtp_copies(model))),
    }
    plain = {name: _WRAPPER.sub("", name) for name in checkpoint.tensors}
    prefix = commonest_prefix(plain.values(), known)
    views = {prefix + name: view for name, view in known.items()}
    views |= {stored: views[name] for stored, name in plain.items() if name in views}
    return Reading(checkpoint.format, model, views, prefix)


def mtp_copies(model: Model) -> Iterator[tuple[str, View]]:
    """Published checkpoints give each MTP layer the embedding and the head once more."""
    if decoder := model.decoder:
        for mtp in decoder.mtp:
            layer = first_name(mtp.projection).removesuffix(".eh_proj.weight")
            yield f"{layer}.embed_tokens.weight", decoder.embedding
            yield f"{layer}.shared_head.head.weight", decoder.head
