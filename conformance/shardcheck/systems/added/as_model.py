"""Which view of the model each tensor of a checkpoint in a plug-in's form is."""

from itertools import product

from shardcheck.checkpoints.reading import Reading
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.forms.form import Form
from shardcheck.models.model import Model
from shardcheck.systems.added.reader import rank_files


def read(checkpoint: Checkpoint, model: Model) -> Reading:
    """A size that the files' names do not give is found from the number of ranks and their shapes."""
    found = rank_files(checkpoint.source)
    assert found
    kind, files = found
    named = {key: size for key, size in next(iter(files.values())).items() if key != "rank"}
    unnamed = [key for key in kind.settings if key not in named]
    divisors = [size for size in range(1, len(files) + 1) if len(files) % size == 0]
    readings, refusals = [], []
    for sizes in product(divisors, repeat=len(unnamed)):
        form = Form(kind.name, named | dict(zip(unnamed, sizes, strict=True)))
        try:
            ranks = form.hold(model).ranks
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        if len(ranks) == len(files):
            views = {
                f"rank-{rank}/{name}": view for rank, held in enumerate(ranks) for name, view in held.items()
            }
            readings.append(Reading(str(form), model, views, needs_all=True))
    if not readings:
        raise next(
            iter(refusals),
            Refusal(f"{kind.name} does not have {len(files)} ranks at these sizes", "missing_file"),
        )
    infos = checkpoint.infos
    fits = [sum(n in infos and infos[n].shape == v.shape for n, v in each.views.items()) for each in readings]
    best, *others = (each for each, fit in zip(readings, fits, strict=True) if fit == max(fits))
    for other in (other for other in others if other.views != best.views):
        raise Refusal(
            f"it fits both {best.form} and {other.form}; put the sizes in the name of a rank's file"
        )
    return best
