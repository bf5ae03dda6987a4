"""Changes to whole files."""

from typing import Literal

from shardcheck.authoring.defects.access import defect, file_bytes, write
from shardcheck.authoring.draft import Draft
from shardcheck.authoring.storing import file_entry
from shardcheck.contract.errors import InputError
from shardcheck.tensors import tensorfile


@defect("integrity")
def truncate_file(draft: Draft, file: str, keep: int = -1, reseal: bool = False) -> None:
    """Keep only `keep` bytes of a file, or drop that many from its end if `keep` is negative."""
    write(draft, file, file_bytes(draft, file)[:keep], reseal)


@defect("integrity")
def extend_file(draft: Draft, file: str, reseal: bool = False) -> None:
    """Add eight bytes at the end of a file."""
    write(draft, file, file_bytes(draft, file) + bytes(8), reseal)


@defect("integrity")
def overwrite_bytes(draft: Draft, file: str, at: int, text: str, reseal: bool = False) -> None:
    """Write text over a file's bytes. The header's length is at 0 and the header at 8."""
    data, new = file_bytes(draft, file), text.encode()
    write(draft, file, data[:at] + new + data[at:][len(new) :], reseal)


@defect("integrity")
def set_metadata(draft: Draft, file: str, metadata: dict[str, str], reseal: bool = True) -> None:
    """Give a file's header a `__metadata__` entry. Here `reseal` is true by default."""
    write(draft, file, tensorfile.encode(tensorfile.decode(file_bytes(draft, file)), metadata), reseal)


@defect("integrity")
def swap_files(draft: Draft, file: str, other: str, reseal: bool = False) -> None:
    """Exchange the contents of two files."""
    first, second = file_bytes(draft, file), file_bytes(draft, other)
    write(draft, file, second, reseal)
    write(draft, other, first, reseal)


@defect("integrity")
def missing_file(draft: Draft, file: str) -> None:
    """Delete a file that is listed."""
    file_bytes(draft, file)
    del draft.files[file]


@defect("integrity")
def extra_file(draft: Draft, file: str, copy_of: str, listed: bool = False) -> None:
    """Add a file that no fragment uses."""
    _check_new_name(draft, file)
    draft.files[file] = file_bytes(draft, copy_of)
    if listed:
        draft.request["files"].append(file_entry(file, draft.files[file]))


@defect("integrity")
def special_file(draft: Draft, file: str, become: Literal["symlink", "fifo", "directory"]) -> None:
    """Put a `symlink` to the right bytes, a `fifo` or a `directory` in a file's place."""
    file_bytes(draft, file)
    draft.stage[file] = become


@defect("structure")
def rename_file(draft: Draft, file: str, to: str) -> None:
    """Rename a file everywhere. It is really there if `to` is a plain path, or `../` and its old name."""
    data = file_bytes(draft, file)
    if to == f"../{file}":
        draft.stage[file] = "outside"
    else:
        del draft.files[file]
        if _is_plain_path(to):
            _check_new_name(draft, to)
            draft.files[to] = data
    for records, key in (("files", "name"), ("fragments", "payload_file")):
        for record in draft.request[records]:
            record[key] = to if record[key] == file else record[key]


def _is_plain_path(name: str) -> bool:
    return "\\" not in name and "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


def _check_new_name(draft: Draft, name: str) -> None:
    if not _is_plain_path(name) or name in (*draft.files, "request.json"):
        raise InputError(f"{name!r} is taken, or is not a plain path inside the case")
