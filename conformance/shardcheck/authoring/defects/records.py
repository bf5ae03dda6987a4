"""Changes to the request alone."""

import copy
from typing import Any

from shardcheck.authoring.defects.access import defect, edit, matching
from shardcheck.authoring.draft import Draft
from shardcheck.contract.errors import InputError


@defect("structure")
def edit_request(draft: Draft, set: dict[str, Any] | None = None, remove: tuple[str, ...] = ()) -> None:
    """Set or remove top-level fields."""
    edit(draft.request, set or {}, (), remove)


@defect("structure")
def edit_fragment(
    draft: Draft,
    fragment: str,
    set: dict[str, Any] | None = None,
    null: tuple[str, ...] = (),
    remove: tuple[str, ...] = (),
) -> None:
    """Change the records of the matching fragments, and not their payloads."""
    for record in matching(draft, "fragments", "fragment_id", fragment):
        edit(record, set or {}, null, remove)


@defect("structure")
def edit_target(
    draft: Draft, target: str, set: dict[str, Any] | None = None, remove: tuple[str, ...] = ()
) -> None:
    """Change the matching targets."""
    for record in matching(draft, "targets", "payload_key", target):
        edit(record, set or {}, (), remove)


@defect("integrity")
def edit_file_entry(draft: Draft, file: str, set: dict[str, Any]) -> None:
    """Change what `files` says of a file."""
    for record in matching(draft, "files", "name", file):
        edit(record, set, (), ())


@defect("structure")
def duplicate_fragment(draft: Draft, fragment: str, set: dict[str, Any] | None = None) -> None:
    """List the matching fragments again under new ids, with `set` applied to the copies."""
    for record in matching(draft, "fragments", "fragment_id", fragment):
        again = copy.deepcopy(record) | {"fragment_id": record["fragment_id"] + "+"}
        edit(again, set or {}, (), ())
        draft.request["fragments"].append(again)


@defect("structure")
def list_file_twice(draft: Draft, file: str) -> None:
    """Repeat a file's entry in `files`."""
    draft.request["files"] += map(dict, matching(draft, "files", "name", file))


@defect("integrity")
def unlist_file(draft: Draft, file: str) -> None:
    """Leave a file out of `files`."""
    for record in matching(draft, "files", "name", file):
        draft.request["files"].remove(record)


@defect("integrity")
def alter_digest(draft: Draft, file: str | None = None, fragment: str | None = None) -> None:
    """Change the last digit of a file's listed hash, or of a fragment's digest."""
    if file is not None and fragment is None:
        records, key = matching(draft, "files", "name", file), "sha256"
    elif fragment is not None and file is None:
        records, key = matching(draft, "fragments", "fragment_id", fragment), "fragment_digest"
    else:
        raise InputError("needs either 'file' or 'fragment'")
    for record in records:
        if not record[key]:
            raise InputError(f"the {key} is null")
        record[key] = record[key][:-1] + ("1" if record[key].endswith("0") else "0")
