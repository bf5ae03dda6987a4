"""An answer in no known form: every tensor in every file."""

from pathlib import Path

from shardcheck.contract.errors import BadOutput
from shardcheck.fixtures.saving import Found, read_arrays
from shardcheck.forms.conversion import Side

_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


def read(path: Path, side: Side) -> Found:
    if not path.is_dir():
        return Found(read_arrays(path))
    files = [file for file in sorted(path.rglob("*")) if file.suffix in _SUFFIXES and file.is_file()]
    places = [*files, *(file.parent for file in sorted(path.rglob(".metadata")))]
    if not places:
        raise BadOutput(f"{path}: holds no DCP folder, and no file that ends in {', '.join(_SUFFIXES)}")
    return Found({f"{p.relative_to(path)}: {name}": t for p in places for name, t in read_arrays(p).items()})
