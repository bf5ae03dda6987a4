"""The oracle's side of each extra, such as `quant`."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from shardcheck.authoring.models import adapted, optimizer, quantised
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import Array


class ExtraValues(NamedTuple):
    """Each function takes the dressed model, the setting's value and the arrays so far."""

    # The arrays to add or replace for a source that has the extra. It also takes the seed.
    fill: Callable[[Model, str, Mapping[str, Array], int], Mapping[str, Array]]
    # Those to replace for a target that does not have it.
    settle: Callable[[Model, str, Mapping[str, Array]], Mapping[str, Array]]


EXTRA_VALUES: dict[str, ExtraValues] = {
    "quant": ExtraValues(quantised.fill, quantised.settle),
    "adapter": ExtraValues(adapted.fill, adapted.settle),
    "optimizer": ExtraValues(optimizer.fill, optimizer.settle),
}
