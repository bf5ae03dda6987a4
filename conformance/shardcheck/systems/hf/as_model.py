"""Whole tensors under transformers' names, on disk or in memory: its own folders, DCP, FSDP and ZeRO."""

import re
from collections.abc import Iterator, Mapping

from shardcheck.checkpoints.reading import Reading, commonest_prefix, spelled
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.models.companions import with_companions
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.models.model import Model
from shardcheck.models.schemes.mlx import in_mlx
from shardcheck.systems.hf import peft_names as peft
from shardcheck.systems.hf.layout import HF, mtp_copies
from shardcheck.tensors.views import Stack, View, stack

# torch.compile, activation checkpointing and FSDP1 put these anywhere in a name.
_WRAPPER = re.compile(r"(?<![^.])_(orig_mod|checkpoint_wrapped_module|fsdp_wrapped_module)\.")


def read(checkpoint: Checkpoint, model: Model) -> Reading:
    holding = HF.hold(model, {})
    known = {
        **(holding.whole or {}),
        **(holding.also or {}),
        **with_companions(model, dict(mtp_copies(model))),
    }
    if checkpoint.format in ("hf", "torch") and CONFIG_FILE in checkpoint.source.names:
        known |= dict(_as_loaded(checkpoint, model, holding.whole or {}, known))
    if any(".switch_mlp." in name and name.endswith(".scales") for name in checkpoint.tensors):
        known |= with_companions(model, _mlx_experts(model))
    adapter = peft.in_adapter_file(checkpoint)
    wrapped = {name: _WRAPPER.sub("", name) for name in checkpoint.tensors if name not in adapter}
    plain = {stored: peft.unwrapped(name) for stored, name in wrapped.items()}
    prefix = commonest_prefix(plain.values(), known)
    views = {prefix + name: view for name, view in known.items() if prefix + name not in adapter}
    views |= {stored: views[name] for stored, name in plain.items() if name in views}
    is_stacked = any(isinstance(views.get(name), Stack) for name in plain)
    adapter = adapter or peft.adapter_names(wrapped, prefix)
    own = {n: bare.removeprefix(prefix) for n, bare in plain.items() if n in views and n not in known}
    return Reading(_form(checkpoint, is_stacked), model, views, prefix, own, adapter=adapter)


def _mlx_experts(model: Model) -> dict[str, View]:
    """A mapping cannot say where quantised weights lie, so mlx-lm's stacks of them are known by name."""
    stacks: dict[str, list[View]] = {}
    for name, view in model.on_disk.items():
        if in_mlx(name) != name:
            stacks.setdefault(in_mlx(name), []).append(view)
    return {name: stack(experts) for name, experts in stacks.items()}


def _as_loaded(
    checkpoint: Checkpoint, model: Model, on_disk: Mapping[str, View], known: Mapping[str, View]
) -> Iterator[tuple[str, View]]:
    """What `from_pretrained` makes of names that a state dict would not have, or would mean otherwise."""
    for name, tensor in checkpoint.tensors.items():
        if name in on_disk and on_disk[name].shape == tensor.info.shape:
            yield name, on_disk[name]
        elif name not in known and (own := model.own_name(name)) and own in known:
            yield name, known[own]


def _form(checkpoint: Checkpoint, is_stacked: bool) -> str:
    groups = [group for tensor in checkpoint.tensors.values() for group in tensor.groups]
    world = 1 + max((member.rank for group in groups for member in group), default=0)
    match checkpoint.format:
        case "dcp":
            return spelled("dcp", world=world)
        case "fsdp":
            return spelled("verl-fsdp", world=world, replicas=min(map(len, groups), default=1))
    return "hf-stacked" if is_stacked else "hf"
