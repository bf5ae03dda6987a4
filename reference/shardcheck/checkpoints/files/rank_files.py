"""For formats with one `torch.save` file for each rank: telling whether the set is whole."""

import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal

# DeepSpeed's `mp_rank_00` counts something else.
RANK = re.compile(r"(?<!mp_)rank[_-]?(\d+)")
_NAME_LENGTH = struct.Struct("<26xH2x")


class RankFile(NamedTuple):
    rank: int
    file: SourceFile
    saved: Any


def by_rank(files: Sequence[SourceFile]) -> dict[int, SourceFile]:
    """By the rank in their names, in order. Refuses two for one rank."""
    found: dict[int, SourceFile] = {}
    for file in files:
        rank = int(RANK.findall(file.path.name)[-1])
        if rank in found:
            cause = f"is a second file for rank {rank}, beside {found[rank].path.name}"
            raise Refusal(f"{file.path}: {cause}", "unexpected_file")
        found[rank] = file
    return dict(sorted(found.items()))


def check_saved_name(rank: int, file: SourceFile) -> None:
    """`torch.save` puts the file's name inside it, which gives away a copy of another rank's file."""
    (length,) = _NAME_LENGTH.unpack(file.read(0, _NAME_LENGTH.size))
    saved_as = file.read(_NAME_LENGTH.size, length).decode(errors="replace").partition("/")[0]
    if (ranks := RANK.findall(saved_as)) and int(ranks[-1]) != rank:
        raise duplicated(file, rank, int(ranks[-1]))


def duplicated(file: SourceFile, rank: int, writer: int) -> Refusal:
    cause = f"was written by rank {writer}, not rank {rank}; it is a copy, or was renamed"
    return Refusal(f"{file.path}: {cause}", "unexpected_file")


def check_alike(facts: Sequence[tuple[SourceFile, Mapping[str, object]]]) -> None:
    """Every rank of one save says the same of each fact. The file that differs from most is named first."""
    for fact in dict.fromkeys(fact for _, stated in facts for fact in stated):
        values = [stated.get(fact, "absent") for _, stated in facts]
        if all(value == values[0] for value in values):
            continue
        usual = max(values, key=values.count)
        odd = next(index for index, value in enumerate(values) if value != usual)
        other = facts[values.index(usual)][0].path.name
        cause = f"{fact} is {str(values[odd])[:200]}, but in {other} it is {str(usual)[:200]}"
        raise Refusal(f"{facts[odd][0].path}: is from another checkpoint: {cause}", "unexpected_file")


def check_complete(files: Mapping[int, SourceFile], world_size: int) -> None:
    """There is a file for each rank and no other."""
    for rank, file in files.items():
        if rank >= world_size:
            cause = f"is from another checkpoint: this one's ranks are 0 to {world_size - 1}"
            raise Refusal(f"{file.path}: {cause}", "unexpected_file")
    path = next(iter(files.values())).path
    if world_size > limits.MAX_WORLD_SIZE:
        raise Refusal(f"{path}: {world_size} ranks; the limit is {limits.MAX_WORLD_SIZE}", "limit_exceeded")
    if missing := [rank for rank in range(world_size) if rank not in files]:
        more = f", and so are the files of {len(missing) - 1} more" if missing[1:] else ""
        cause = f"is missing{more}: the checkpoint has {world_size} ranks"
        raise Refusal(f"{path.parent / name_for(missing[0], path.name)}: {cause}", "missing_file")


def name_for(rank: int, like: str) -> str:
    """The name of this rank's file, given that of another's."""
    found = list(RANK.finditer(like))[-1]
    digits = str(rank).zfill(len(found[1]) if found[1].startswith("0") else 0)
    return like[: found.start(1)] + digits + like[found.end(1) :]
