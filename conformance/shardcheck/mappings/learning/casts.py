"""Whether a converter keeps a dtype or casts to it, which float32 alone cannot tell."""

from collections.abc import Mapping, Sequence

from shardcheck.mappings.learning.explaining import Explainer
from shardcheck.mappings.learning.fitting import Unfit
from shardcheck.mappings.learning.lines import Output, Steps, first_source
from shardcheck.mappings.learning.numbering import counts_in, numbered
from shardcheck.mappings.names import NameIndex
from shardcheck.mappings.weight_files import RANKED
from shardcheck.models.model import Model
from shardcheck.tensors.dtypes import Array


def casts_of(
    steps: Steps, explainer: Explainer, narrow: Sequence[tuple[Model, Mapping[str, Array]]]
) -> tuple[dict[Output, str | None], bool]:
    """Each output's dtype as a mapping spells it, or None if it is kept; and whether one follows the model's.

    `narrow` are bfloat16 models with their answers.
    """
    sources = {
        each.pattern: seen.dtypes[name] for seen in steps.observations for name, each in seen.sources.items()
    }
    narrow_sources = {
        each.pattern: model.tensors[name].dtype
        for model, _ in narrow
        for name, each in numbered(model.tensors, counts_in(model.config)).items()
    }
    is_joined = steps.observations[0].ranks > 1
    dtypes = {
        found[2] if is_joined and (found := RANKED.fullmatch(name)) else name: array.dtype.name
        for _, answer in narrow
        for name, array in answer.items()
    }
    index, casts, unsettled = NameIndex(dtypes), dict[Output, str | None](), []
    for output, seen in steps.outputs.items():
        pattern = first_source(output.step)
        if len(given := {each.dtype for each in seen.values()}) > 1:
            raise Unfit(f"the dtype of {output.name} differs from one probe to the next")
        wide, written = given.pop(), explainer.names[output]
        found_narrow = (
            {dtypes[name] for name, _ in index.matches(written)} if pattern in narrow_sources else ()
        )
        small = min(found_narrow, default=None)
        if wide == sources[pattern] and small in (None, narrow_sources.get(pattern)):
            casts[output] = None
            unsettled += [output] * (small in (None, wide))
        else:
            casts[output] = (
                f"{wide!r}" if small in (None, wide) else f"({wide!r} if dtype == 'float32' else {small!r})"
            )
    # One that is float32 in every model does whatever all the others do.
    if {cast for output, cast in casts.items() if output not in unsettled} == {"'float32'"}:
        casts |= {
            output: "'float32'" for output in unsettled if sources[first_source(output.step)] == "float32"
        }
    return casts, any(" if " in str(cast) for cast in casts.values())
