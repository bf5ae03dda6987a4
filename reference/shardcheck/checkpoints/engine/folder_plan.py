"""A folder that is yet to be written: where every byte of it will lie."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from shardcheck.checkpoints.engine.jobs import Job
from shardcheck.checkpoints.storage.checksums import Hash
from shardcheck.checkpoints.storage.files import Blob
from shardcheck.checkpoints.tensors.inventory import Extras

# A reader would take these for the folder's own weights. accelerate's further models it tells apart.
_READ_AS_WEIGHTS = re.compile(r"(?!model_\d+\.safetensors$).*\.(safetensors|distcp)", re.DOTALL)


@dataclass(eq=False)
class FilePlan:
    """One process writes a file: its head, then its tensors, then its blobs."""

    name: str
    head: bytes = b""
    # Of all the file, for a format that lists one.
    hash: Hash | None = None
    jobs: list[Job] = field(default_factory=list)
    blobs: list[tuple[int, Blob]] = field(default_factory=list)
    # Bytes that depend on the tensors' checksums, each with its position. Not for a file with a hash.
    framing: Callable[[], Iterable[tuple[int, bytes]]] = tuple
    size: int = 0

    def __post_init__(self) -> None:
        self.size = len(self.head)

    def append(self, job: Job) -> Job:
        job.start, job.file_hash = self.size, self.hash
        self.jobs.append(job)
        self.size += job.nbytes
        return job

    def append_blob(self, blob: Blob) -> int:
        """Returns its position."""
        self.blobs.append((self.size, blob))
        self.size += blob.length
        return self.size - blob.length


class Written(NamedTuple):
    """What the writer of a file tells the writer of the index."""

    hash: str
    content_hashes: list[str]


# For each tensor that has any, the fragment fields that tie it.
Ties: TypeAlias = Mapping[str, Mapping[str, Any]]


@dataclass
class FolderPlan:
    files: list[FilePlan]
    # All the files' jobs, as `streaming.stream` takes them.
    groups: list[list[Job]]
    # The files that come last, because they tell of the others.
    index_names: list[str]
    index: Callable[[str, Mapping[str, Written], Ties], Iterable[bytes]]
    left_behind: list[str] = field(default_factory=list)


def copy_of(name: str, blob: Blob, hashed: bool = False) -> FilePlan:
    file = FilePlan(name, hash=Hash("sha256") if hashed else None)
    file.append_blob(blob)
    return file


def add_side_files(plan: FolderPlan, extras: Extras, reserved: Collection[str] = ()) -> None:
    """For formats that keep them under their own names."""
    taken = {*reserved, *plan.index_names, *(file.name for file in plan.files)}
    for name, blob in extras.side_files.items():
        if name in taken or _READ_AS_WEIGHTS.fullmatch(name):
            plan.left_behind.append(f"the file {name!r}, whose name this format needs")
        else:
            plan.files.append(copy_of(name, blob))
