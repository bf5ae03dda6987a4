"""A DeepSpeed save as a model: transformers' names, or those that AutoEP gives a layer with experts."""

import re
from dataclasses import replace

from shardcheck.checkpoints.reading import Reading, spelled
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.models.model import Model
from shardcheck.systems.hf import as_model as transformers
from shardcheck.systems.zero.parallel_layout import with_autoep_names


def read(checkpoint: Checkpoint, model: Model) -> Reading:
    experts = next((each for name, each in checkpoint.tensors.items() if name.endswith(".experts.w1")), None)
    reading = transformers.read(checkpoint, with_autoep_names(model) if experts else model)
    ep = len({group[0].element_offset for group in experts.groups}) if experts else 1
    unchecked = [*reading.unchecked, *["settings of AutoEP's router"] * bool(experts)]
    return replace(reading, form=_form(checkpoint, ep), model=model, unchecked=unchecked)


def _form(checkpoint: Checkpoint, ep: int) -> str:
    if checkpoint.format == "deepspeed-universal":
        return "zero-universal"
    files = checkpoint.source.files
    # Stage 3 has a model file for each rank.
    stage = 3 if any(re.match(r"zero_pp_rank_.*model_states", name) for name in files) else 2
    ranks = [name.partition("mp_rank_")[2] for name in files if name.endswith("optim_states.pt")]
    tp = len({*ranks})
    return spelled(f"zero{stage}{'-parallel' * (tp * ep > 1)}", world=len(ranks), tp=tp, ep=ep)
