"""An answer in a format that we cannot read. That is no fault of the converter, so the run stops."""

from pathlib import Path
from typing import NoReturn

from shardcheck.contract.errors import InputError

# A file with such a name or start is meant for us, however damaged it is.
_OUR_NAMES = ("*.safetensors", "*.pt", "*.pth", "*.ckpt", "*.distcp", "*_model*.bin", ".metadata")
_OUR_STARTS = (b"PK", b"\x80")


def refuse_foreign(path: Path) -> None:
    """Raises `InputError` if it has binary files, and none of them is of safetensors or torch."""
    starts = {file: _start(file) for file in _files(path) if file.name != "tokenizer.model"}
    for file, start in starts.items():
        if any(map(file.match, _OUR_NAMES)) or start.startswith(_OUR_STARTS) or start[7:9] == b"\0{":
            return
    if any(b"\0" in start for start in starts.values()):
        needs_engine(path)


def needs_engine(path: Path) -> NoReturn:
    largest = max(_files(path), key=lambda file: file.stat().st_size, default=path)
    raise InputError(
        f"the converter wrote {largest.name}, in a format that we cannot read as its answer. Say what runs "
        "that format with --impl-engine=ENGINE (engine= in shardcheck.check), and leave out --impl-writes"
    )


def _files(path: Path) -> list[Path]:
    return [file for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]


def _start(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(2**16)
