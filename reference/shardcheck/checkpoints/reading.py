"""What a form makes of a checkpoint's names."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardcheck.models.model import Model
from shardcheck.tensors.views import View

TRAINING_STATE = re.compile(
    r"(mp_rank_\w+/)?((app|state|chained_\d+)\.)?"
    r"(optim|optimizers?|optimizer_states?|optimizer_state_dict|distrib_optim|(lr_|opt_param_)?schedulers?"
    r"|(grad_)?scaler|rng(_states?|_tracker_states)?|dataloader|train_state|rerun_state_machine|step)([./].*)?"
    r"|.*\._extra_state([./].*)?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Reading:
    # With the settings that the files show, such as "megatron:tp=2".
    form: str
    model: Model
    # By stored name. The checkpoint need not have them all.
    views: Mapping[str, View]
    # What the names of the model's tensors start with here.
    prefix: str = ""
    # From each stored name that has a prefix or a wrapper to the model's own name.
    wrapped: Mapping[str, str] = field(default_factory=dict)
    # Stored tensors that are the system's own bookkeeping.
    idle: Collection[str] = ()
    # What the checkpoint itself says of the model, under a config's keys.
    stated: Mapping[str, Any] = field(default_factory=dict)
    # For a system that holds itself against the config: a sentence for each key that it contradicts.
    clashes: Mapping[str, str] = field(default_factory=dict)
    # Phrases for what of it was held against nothing. Each follows "A's".
    unchecked: Sequence[str] = ()
    # The model's tensors that are stored only as a function of their values, with its constant.
    functions: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    # The model's tensors that its format keeps in another way, or not at all.
    unstored: Collection[str] = ()
    # Its system loads it only if every view is stored, copies too.
    needs_all: bool = False
    # From the stored names of an adapter that is not merged to `adapter/KEY`.
    adapter: Mapping[str, str] = field(default_factory=dict)


def spelled(form: str, **settings: object) -> str:
    """Settings that are 1 or unset go without saying."""
    listed = ",".join(f"{key}={value}" for key, value in settings.items() if value not in (None, 1))
    return f"{form}:{listed}" if listed else form


def commonest_prefix(stored: Collection[str], known: Collection[str]) -> str:
    """The one, such as `model.` or `module.`, after which most names are known. Of equals, the plainest."""
    counts: Counter[str] = Counter()
    for name in stored:
        start = 0
        while name[start:] not in known and (start := name.find(".", start) + 1):
            pass
        # An optimizer may keep its moments under the weights' names.
        if name[start:] in known and not (start and TRAINING_STATE.fullmatch(name)):
            counts[name[:start]] += 1
    return min(counts, key=lambda each: (-counts[each], each not in ("", "model."), each), default="")
