"""Causes for an optimizer's state."""

import numpy as np

from shardcheck.forms.optimizer import MOMENTS, STATES, STEP
from shardcheck.judge.diagnosis.evidence import Finding
from shardcheck.judge.models.naming import short
from shardcheck.judge.models.study import Study
from shardcheck.tensors.views import names_in


def step(study: Study) -> Finding | None:
    return Finding("step_lost", f"is {study.actual}, not {study.expected}") if study.view == STEP else None


def state(study: Study) -> Finding | None:
    if "optimizer" not in study.setting.conversion.source.form.extras or study.moves is None:
        return None
    provenance = study.setting.provenance
    belongs, held = ({provenance.names[n] for n in np.unique(provenance.tensor_of(m))} for m in study.moves)
    wanted, found = ({name.rpartition(".")[2] for name in names} for names in (belongs, held))
    if wanted != found:
        is_swap = len(found) == 1 and wanted | found == {*MOMENTS}
        return Finding("moments_swapped", "holds the other moment") if is_swap else None
    if not wanted <= {*STATES}:
        return None
    if others := sorted(held - {*names_in(study.view)}):
        example = f"{short(others[0].rpartition('.')[0])}'s"
        return Finding("state_left_behind", "holds another weight's state", example)
    return Finding("state_left_behind", "is not in its weight's order")
