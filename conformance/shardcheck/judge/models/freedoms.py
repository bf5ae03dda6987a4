"""What a form leaves to the converter, such as the size and the values of Megatron's padding."""

from dataclasses import replace

import numpy as np

from shardcheck.corpus.case import Case
from shardcheck.fixtures.saving import Found
from shardcheck.forms.conversion import Conversion, by_rank
from shardcheck.tensors.evaluation import numbered


def with_freedoms(case: Case, conversion: Conversion, found: Found) -> tuple[Case, Conversion, Found]:
    """The target as the answer chose it, and the answer with zeros for any padding that is allowed."""
    holding = conversion.target.holding
    tensors = {name: array for name, array in found.tensors.items() if not name.endswith(holding.unjudged)}
    if chosen := holding.refit and holding.refit({name: array.shape for name, array in tensors.items()}):
        holding, case = chosen, replace(case, tensors={})
        conversion = replace(conversion, target=replace(conversion.target, holding=holding))
    if holding.padding_is_free:
        numbers, _ = numbered(case.origins["wanted"])
        for name, view in (holding.whole or {} if found.ranks is None else by_rank(holding.ranks)).items():
            if name in tensors and tensors[name].shape == view.shape:
                padding = numbers(view) < 0
                # A padded row of the head still gives a logit.
                if padding.any() and np.isfinite(tensors[name][padding]).all():
                    tensors[name] = np.where(padding, np.zeros((), tensors[name].dtype), tensors[name])
    return case, conversion, replace(found, tensors=tensors)
