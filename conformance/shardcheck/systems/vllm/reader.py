"""vLLM's `sharded_state` on several ranks, as each rank's own tensors: `rank-1/NAME`.

Its files' names have no DP rank, so each replica needs a folder: `dp-1/rank-0/NAME`.
"""

import re
from collections.abc import Mapping

from shardcheck.checkpoints.files.safetensors_files import read_payloads
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory
from shardcheck.contract.errors import Refusal

RANK_FILE = re.compile(
    r"model-(?P<rank>(?:rank|pp-[0-9]{1,6}-tp)-(?P<tp>[0-9]{1,6}))-part-[0-9]+\.safetensors"
)
REPLICA = re.compile(r"dp-(?P<dp>[0-9]{1,4})")


def detect(source: SourceFolder) -> bool:
    """Files that share no name, as one rank's do, are a plain folder of safetensors."""
    files = source.matching(RANK_FILE.pattern)
    if len({RANK_FILE.sub(r"\g<rank>", file) for file in files}) < 2:
        return not source.matching(r".*\.(safetensors|bin|gguf)") and bool(_replicas(source))
    names = [name for file in files for name in read_payloads(source.file(file)).payloads]
    return len(set(names)) < len(names)


def _replicas(source: SourceFolder) -> dict[str, SourceFolder]:
    """Empty unless one of them has a rank's file."""
    places = {name: source.root / name for name in source.matching(REPLICA.pattern) if source.is_folder}
    folders = {name: SourceFolder(place) for name, place in places.items() if place.kind() == "folder"}
    return folders if any(each.matching(RANK_FILE.pattern) for each in folders.values()) else {}


def read(source: SourceFolder) -> Inventory:
    builder = Builder()
    files = [("", source.file(name)) for name in source.matching(RANK_FILE.pattern)]
    replicas = {} if files else _replicas(source)
    _check_complete(source, replicas)
    for folder, inner in replicas.items():
        files += [
            (f"{folder}/", source.file_below(folder, name)) for name in inner.matching(RANK_FILE.pattern)
        ]
    holders: dict[str, str] = {}
    for folder, file in files:
        for key, payload in read_payloads(file).payloads.items():
            name = folder + RANK_FILE.sub(r"\g<rank>/", file.name) + key
            if holders.setdefault(name, file.name) != file.name:
                cause = f"{holders[name]!r} and {file.name!r} both hold {key!r}"
                raise Refusal(f"{file.path.parent}: {cause}", "coverage_overlap")
            builder.add(name, payload)
    return builder.finish()


def _check_complete(source: SourceFolder, replicas: Mapping[str, SourceFolder]) -> None:
    """Every replica up to the last has the same ranks."""
    ranks = {
        folder: {RANK_FILE.sub(r"\g<rank>", name) for name in inner.matching(RANK_FILE.pattern)}
        for folder, inner in replicas.items()
    }
    wanted = set[str]().union(*ranks.values())
    for folder in (f"dp-{number}" for number in range(len(replicas))):
        if lacking := wanted - ranks.get(folder, set()):
            cause = "is missing, and another replica has that rank"
            raise Refusal(
                f"{source.root / folder}/model-{min(lacking)}-part-0.safetensors: {cause}", "missing_file"
            )
