"""Making a model case's tensors and files. The repository holds only their digests."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from shardcheck.authoring.models import adapted, omissions, optimizer
from shardcheck.authoring.models.extras import EXTRA_VALUES
from shardcheck.authoring.models.side_files import side_files
from shardcheck.authoring.models.values import model_values, underflowing
from shardcheck.contract.errors import InputError, Refusal, Unsupported
from shardcheck.contract.operations import REQUEST_FILE
from shardcheck.corpus.case import Case, format_json
from shardcheck.fixtures.saving import Saved, fixture_of
from shardcheck.forms import conversion as names
from shardcheck.forms.conversion import Conversion, Side, by_rank, conversion_of, spec_of
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import NUMPY, Array
from shardcheck.tensors.evaluation import Evaluator
from shardcheck.tensors.functions import applied
from shardcheck.tensors.views import first_name


@dataclass(frozen=True)
class Made:
    conversion: Conversion
    # The model's tensors and their companions, as the source has them and as the target should.
    stored: Mapping[str, Array]
    wanted: Mapping[str, Array]
    source: Saved
    remains: omissions.Remains
    grade: str
    # The target's whole tensors, or else each rank's.
    answer: Mapping[str, Array]

    def digests(self) -> dict[str, str]:
        return {"source": _digest(by_rank(self.source.ranks)), "answer": _digest(self.answer)}


def make(
    request: Mapping[str, Any],
    defect: Mapping[str, Any] | None = None,
    seed: int = 0,
    values: Mapping[str, Array] | None = None,
    underflow: bool = False,
) -> Made:
    """`values` replace the made-up ones. Raises `Refusal` if there can be no such conversion."""
    conversion = conversion_of(request)
    source = conversion.source
    stored = model_values(source.model, seed)
    if underflow:
        stored |= underflowing(source.model, stored)
    for view in (
        each for side in (source, conversion.target) for each in side.applied if each.function == "add"
    ):
        # Only a value that survives the shift and its undoing has one right answer.
        name = first_name(view)
        stored[name] = applied(applied(stored[name], "add", view.constant), "add", -view.constant)
    for extra, choice in source.form.extras.items():
        stored |= EXTRA_VALUES[extra].fill(source.model, choice, stored, seed)
    if values:
        stored |= adapted.split(source.model, values) if source.model.adapter else values
    remains = omissions.Remains(source.holding)
    grade = omissions.defect.apply(remains, defect) if defect else "values"
    # An engine's answer is its logits.
    wanted, answer = (values, values) if values else _answer(conversion, stored, "output_dtype" in request)
    return Made(conversion, stored, wanted, _saved(source, remains, stored), remains, grade, answer)


def _answer(
    conversion: Conversion, stored: Mapping[str, Array], is_cast: bool
) -> tuple[Mapping[str, Array], Mapping[str, Array]]:
    """The model's tensors as the target should have them, and what it then holds."""
    source, target = conversion.source, conversion.target
    wanted = dict(stored)
    for extra, choice in reversed(source.form.extras.items()):
        if extra not in target.form.extras:
            wanted |= EXTRA_VALUES[extra].settle(source.model, choice, wanted)
    if is_cast:
        for name, tensor in target.model.tensors.items():
            # A quantised weight is not in its model's dtype, and stays as it is.
            if wanted[name].dtype == NUMPY[source.model.tensors[name].dtype]:
                wanted[name] = wanted[name].astype(NUMPY[tensor.dtype])
    holding = (source if conversion.quantises else target).holding
    return wanted, Evaluator(wanted).all(holding.whole or by_rank(holding.ranks))


def made_whole(
    case: Case, output_dtype: str | None = None, values: Mapping[str, Array] | None = None
) -> Case:
    """The case with its files and its answer, for an implementation that may cast. Raises `Unsupported`."""
    request, defect = case.request, case.deferred.get("defect")
    # A case that --impl-keep wrote has the declarations of the implementation that failed it.
    request.pop("output_dtype", None)
    request.pop("drops", None)
    try:
        made = make(request, defect, values=values, underflow="underflow" in case.deferred)
    except Refusal as refusal:
        raise InputError(f"{case.folder or case.id}: {refusal}; the case is damaged") from refusal
    if case.deferred.get("digests") not in (None, made.digests()):
        raise InputError(f"{case.folder}: its recipe no longer gives its digests; the case is damaged")
    # Under the target `any`, a cast is part of the mapping.
    if output_dtype and made.conversion.target.form.name != "any":
        optimizer.check_cast(made.conversion, output_dtype)
        request["output_dtype"] = output_dtype
        cast = conversion_of(request)
        if changed := cast.target.applied:
            raise Unsupported(
                f"a converter may cast {first_name(changed[0])} before or after it changes its values"
            )
        wanted, answer = _answer(cast, made.stored, is_cast=True)
        made = replace(made, conversion=cast, wanted=wanted, answer=answer)
    source, target = made.conversion.source, made.conversion.target
    spec = spec_of(request)
    request |= {
        **{"base_config": spec.config, "tensors": spec.tensors, "config": source.model.config},
        "source_form": {"name": source.form.name, "settings": source.form.settings},
        "target_form": {"name": target.form.name, "settings": target.form.settings},
        "source_ranks": len(source.holding.ranks),
        "target_ranks": len(target.holding.ranks),
    }
    write = fixture_of(source).write
    folders = {
        names.CHECKPOINT_FOLDER: made.remains.written(write(made.source)),
        names.MODEL_FOLDER: made.source.side_files,
    }
    earlier = make(request, seed=1) if request.get("reload") else None
    if earlier:
        folders[names.PREVIOUS_FOLDER] = write(earlier.source)
    if tracker := source.form.kind.tracker:
        folders[names.ITERATION_FOLDER] = folders[names.CHECKPOINT_FOLDER]
    kept = {rank: held for rank, held in enumerate(made.source.ranks) if rank not in made.source.lost_ranks}
    inputs = {f"{folder}/{name}": data for folder, files in folders.items() for name, data in files.items()}
    inputs |= {tracker: str(names.ITERATION).encode()} if tracker else {}
    inputs[names.RANKS_FILE] = tensorfile.encode(by_rank(kept))
    request |= {"unfinished": True} if made.remains.last_file else {}
    inputs[REQUEST_FILE] = format_json(request | {"missing_ranks": sorted(made.source.lost_ranks)})
    origins = {
        "stored": made.stored,
        "wanted": made.wanted,
        **({"earlier": earlier.wanted} if earlier else {}),
    }
    return replace(case, inputs=inputs, tensors={} if case.codes else made.answer, origins=origins)


def _saved(source: Side, remains: omissions.Remains, arrays: Mapping[str, Array]) -> Saved:
    evaluate, holding = Evaluator(arrays), remains.holding
    earlier = Evaluator({**arrays, **optimizer.moments(source.model, seed=1)} if remains.stale_ranks else {})
    return Saved(
        replace(source, holding=holding),
        [
            (earlier if n in remains.stale_ranks else evaluate).all(held)
            for n, held in enumerate(holding.ranks)
        ],
        evaluate.all(holding.whole or {}),
        side_files(source.model.config),
        remains.lost_ranks,
    )


def _digest(tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        digest.update(f"{name}\0{array.itemsize}\0{array.shape}\0".encode())
        digest.update(array.tobytes())
    return f"sha256:{digest.hexdigest()}"
