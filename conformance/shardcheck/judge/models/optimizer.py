"""These rules find how an optimizer's state went wrong."""

import numpy as np

from shardcheck.compare.causes import Finding
from shardcheck.compare.naming import short
from shardcheck.forms.optimizer import MOMENTS, STATES, STEP
from shardcheck.judge.models.evidence import ModelTensor
from shardcheck.tensors.views import names_in


def step(tensor: ModelTensor) -> Finding | None:
    return Finding("step_lost", f"is {tensor.actual}, not {tensor.expected}") if tensor.view == STEP else None


def state(tensor: ModelTensor) -> Finding | None:
    if "optimizer" not in tensor.scene.conversion.source.form.extras or tensor.moves is None:
        return None
    provenance = tensor.scene.provenance
    belongs, held = ({provenance.names[n] for n in np.unique(provenance.tensor_of(m))} for m in tensor.moves)
    wanted, found = ({name.rpartition(".")[2] for name in names} for names in (belongs, held))
    if wanted != found:
        is_swap = len(found) == 1 and wanted | found == {*MOMENTS}
        return Finding("moments_swapped", "holds the other moment") if is_swap else None
    if not wanted <= {*STATES}:
        return None
    if others := sorted(held - {*names_in(tensor.view)}):
        example = f"{short(others[0].rpartition('.')[0])}'s"
        return Finding("state_left_behind", "holds another weight's state", example)
    return Finding("state_left_behind", "is not in its weight's order")
