"""vLLM's `sharded_state` on several ranks, as each rank's own tensors: `rank-1/NAME`."""

import re

from shardcheck.checkpoints.formats.shared.safetensors_files import read_payloads
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory
from shardcheck.contract.errors import Refusal

RANK_FILE = re.compile(
    r"model-(?P<rank>(?:rank|pp-[0-9]{1,6}-tp)-(?P<tp>[0-9]{1,6}))-part-[0-9]+\.safetensors"
)


def detect(source: SourceFolder) -> bool:
    """Files that share no name, as one rank's do, are a plain folder of safetensors."""
    files = source.matching(RANK_FILE.pattern)
    if len({RANK_FILE.sub(r"\g<rank>", file) for file in files}) < 2:
        return False
    names = [name for file in files for name in read_payloads(source.file(file)).payloads]
    return len(set(names)) < len(names)


def read(source: SourceFolder) -> Inventory:
    builder = Builder()
    files: dict[str, str] = {}
    for file in source.matching(RANK_FILE.pattern):
        for key, payload in read_payloads(source.file(file)).payloads.items():
            name = RANK_FILE.sub(r"\g<rank>/", file) + key
            if files.setdefault(name, file) != file:
                raise Refusal(
                    f"{source.root}: {files[name]!r} and {file!r} both hold {key!r}", "coverage_overlap"
                )
            builder.add(name, payload)
    return builder.finish()
