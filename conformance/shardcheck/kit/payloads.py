"""Reading a request's files, and finding what has happened to them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.kit.damage import Damage
from shardcheck.kit.padding import check_size
from shardcheck.layouts.fragments import FileEntry, Fragment, Manifest
from shardcheck.tensors import tensorfile
from shardcheck.tensors.digests import digest_array, digest_bytes
from shardcheck.tensors.dtypes import NUMPY, Array, dtype_of

_LISTED_HASH = "the library is not told the listed sizes and hashes"


@dataclass
class Payloads:
    # Stored tensors, with their padding, by fragment_id. One that damage has destroyed is absent.
    stored: dict[str, Array] = field(default_factory=dict)
    damage: list[Damage] = field(default_factory=list)


def read_payloads(root: Path, manifest: Manifest) -> Payloads:
    """Raises `Unsupported` for whatever is wrong with the files and cannot be done to another file."""
    _check_names(manifest)
    contents = {entry.name: _read(root / entry.name) for entry in manifest.files}
    holders: dict[str, list[Fragment]] = {entry.name: [] for entry in manifest.files}
    for fragment in manifest.fragments:
        holders[fragment.payload_file].append(fragment)
    found = Payloads(damage=list(_strays(root, contents, holders)))
    if swapped := _swapped(manifest.files, contents, holders):
        first, second = swapped
        contents[first], contents[second] = contents[second], contents[first]
        found.damage.append(Damage("swapped", holders[first][0].rank, other=holders[second][0].rank))
    for entry in manifest.files:
        _inspect(root / entry.name, entry, contents[entry.name], holders[entry.name], found)
    return found


def blank(fragment: Fragment) -> Array:
    """Stands in for a payload that is lost, in a file that is going to be lost again."""
    check_size(fragment.local_shape)
    return np.zeros(fragment.local_shape, NUMPY[fragment.dtype])


def _check_names(manifest: Manifest) -> None:
    listed = {entry.name for entry in manifest.files}
    used = {fragment.payload_file for fragment in manifest.fragments}
    for name in listed | used:
        if name in ("", ".") or any(part in name for part in ("/", "\\", "..", "\0")):
            raise Unsupported("the library is not told the input's file names")
    if used - listed:
        raise Unsupported("the library is not told the list of files")


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        if path.is_file():
            return path.read_bytes()
        if path.exists() and not path.is_dir():
            raise Unsupported("a FIFO in place of the library's file would hang it")
    return None


def _strays(
    root: Path, contents: dict[str, bytes | None], holders: dict[str, list[Fragment]]
) -> Iterator[Damage]:
    for path in sorted(root.glob("*.safetensors")):
        if path.name not in contents:
            data = _read(path)
            ranks = [held[0].rank for name, held in holders.items() if held and contents[name] == data]
            if not ranks:
                raise Unsupported("the library is not told the list of files")
            yield Damage("stray", ranks[0])


def _swapped(
    files: Sequence[FileEntry], contents: dict[str, bytes | None], holders: dict[str, list[Fragment]]
) -> tuple[str, str] | None:
    actual = {
        name: digest_bytes(data) for name, data in contents.items() if data is not None and holders[name]
    }
    changed = [entry for entry in files if actual.get(entry.name, entry.sha256) != entry.sha256]
    if len(changed) == 2 and [actual[e.name] for e in changed] == [e.sha256 for e in reversed(changed)]:
        return changed[0].name, changed[1].name
    return None


def _inspect(
    path: Path, entry: FileEntry, data: bytes | None, fragments: list[Fragment], found: Payloads
) -> None:
    as_listed = data is not None and (len(data), digest_bytes(data)) == (entry.size, entry.sha256)
    tensors = _decode(data)
    if not fragments:
        if not as_listed or path.is_symlink() or (tensors is None and path.suffix == ".safetensors"):
            raise Unsupported("the library is not given a file that no fragment uses")
        return
    rank = fragments[0].rank
    if data is None:
        found.damage.append(Damage("directory" if path.is_dir() else "missing", rank))
        return
    if tensors is None:
        found.damage.append(_why_unreadable(data, entry.size, rank))
        return
    found.stored |= {fragment.fragment_id: _payload(fragment, tensors) for fragment in fragments}
    contents = [found.stored[fragment.fragment_id][fragment.content.selector] for fragment in fragments]
    changed = [
        (fragment, content.tobytes())
        for fragment, content in zip(fragments, contents, strict=True)
        if fragment.fragment_digest not in (None, digest_array(content))
    ]
    # Only when both hashes disagree is it certain that the bytes changed, and not the record.
    if changed and not as_listed:
        fragment, needle = changed[0]
        copies = sum(content.tobytes() == needle for content in contents)
        found.damage.append(Damage("flipped", fragment.rank, content=needle, copies=copies))
    elif changed or not as_listed:
        raise Unsupported(_LISTED_HASH)
    if path.is_symlink():
        found.damage.append(Damage("link", rank))


def _decode(data: bytes | None) -> dict[str, Array] | None:
    with suppress(Refusal):
        return None if data is None else tensorfile.decode(data)
    return None


def _payload(fragment: Fragment, tensors: dict[str, Array]) -> Array:
    payload = tensors.get(fragment.payload_key)
    if payload is None or (payload.shape, dtype_of(payload)) != (fragment.local_shape, fragment.dtype):
        raise Unsupported("a payload contradicts its record, and the library is given only one of them")
    return payload


def _why_unreadable(data: bytes, listed_size: int, rank: int) -> Damage:
    """If the listed size was renewed after the damage, the header still tells what the size should be."""
    header_end = 8 + int.from_bytes(data[:8], "little")
    header_size, body_size = _declared_sizes(data)
    whole_size = max(listed_size, 8)
    if len(data) == whole_size:
        if header_size and 8 + header_size + body_size == len(data) and header_end != 8 + header_size:
            return Damage("bad_length", rank, content=data[:8])
        if header_size or header_end > len(data):
            whole_size = header_end + body_size
    if len(data) < whole_size:
        return Damage("truncated", rank, kept=len(data) / whole_size)
    return Damage("extended" if len(data) > whole_size else "bad_header", rank)


def _declared_sizes(data: bytes) -> tuple[int, int]:
    """Of the header and of the tensors, whatever the length field says. Zeros if there is no header."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        header, size = json.JSONDecoder().raw_decode(data[8:].decode("latin-1"))
        ends = [int(entry["data_offsets"][1]) for key, entry in header.items() if key != "__metadata__"]
        return size + -size % 8, max(ends)
    return 0, 0
