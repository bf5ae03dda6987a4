"""A Hugging Face folder: whole tensors in safetensors files, with an index if there are several."""

import json
from collections.abc import Mapping, Sequence

from shardcheck.checkpoints.engine.arrangement import Arrangement
from shardcheck.checkpoints.engine.folder_plan import FilePlan, FolderPlan, add_side_files
from shardcheck.checkpoints.engine.jobs import Job
from shardcheck.checkpoints.tensors.inventory import Extras
from shardcheck.checkpoints.tensors.outputs import Output
from shardcheck.systems.hf import hub_names
from shardcheck.tensors.tensorfile import make_header

# A larger tensor gets a file to itself.
SHARD_BYTES = 5 * 10**9


def lay_out(arrangement: Arrangement, extras: Extras) -> FolderPlan:
    names = list(dict.fromkeys(group[0].piece.tensor for group in arrangement.groups))
    wholes = dict(zip(names, arrangement.wholes(names), strict=True))
    return lay_out_wholes(wholes, extras, [name for name in names if _is_adapter(name, arrangement, extras)])


def lay_out_wholes(
    wholes: Mapping[str, Output], extras: Extras, of_adapter: Sequence[str] = ()
) -> FolderPlan:
    jobs = {name: Job(whole) for name, whole in wholes.items()}
    adapter = {name: jobs[name] for name in of_adapter}
    shards = _shards({name: job for name, job in jobs.items() if name not in adapter})
    files = [
        _file(hub_names.shard_name(number, len(shards)), shard, extras)
        for number, shard in enumerate(shards, start=1)
    ]
    index = {
        "metadata": {"total_size": sum(job.nbytes for file in files for job in file.jobs)},
        "weight_map": {name: file.name for file, shard in zip(files, shards, strict=True) for name in shard},
    }
    plan = FolderPlan(
        files=files + ([_file(hub_names.ADAPTER_WEIGHTS, adapter, extras)] if adapter else []),
        groups=[[job] for job in jobs.values()],
        index_names=[hub_names.MODEL_INDEX] if len(shards) > 1 else [],
        index=lambda *_: [json.dumps(index, indent=2, sort_keys=True).encode(), b"\n"],
        left_behind=[f"the entry {name!r}, which is not a tensor" for name in extras.entries],
    )
    add_side_files(plan, extras, [hub_names.MODEL_INDEX])
    return plan


def _is_adapter(name: str, arrangement: Arrangement, extras: Extras) -> bool:
    """DCP keeps no components, so after a trip through it only the lack of a model's config tells."""
    if hub_names.ADAPTER_CONFIG not in extras.side_files:
        return False
    components = {origin.component_id for origin in arrangement.origins[name]}
    alone = "config.json" not in extras.side_files and name.startswith("base_model.")
    return components == {hub_names.ADAPTER_COMPONENT} or alone


def _shards(jobs: Mapping[str, Job]) -> list[dict[str, Job]]:
    shards: list[dict[str, Job]] = []
    used = 0
    for name, job in jobs.items():
        if not shards or used + job.nbytes > SHARD_BYTES:
            shards.append({})
            used = 0
        shards[-1][name] = job
        used += job.nbytes
    return shards


def _file(name: str, jobs: Mapping[str, Job], extras: Extras) -> FilePlan:
    tensors = ((key, job.output.info) for key, job in jobs.items())
    file = FilePlan(
        name, make_header(name, tensors, {"format": "pt", **dict(sorted(extras.header_metadata.items()))})
    )
    for job in jobs.values():
        file.append(job)
    return file
