"""The `manifest` operation."""

from typing import Any

from shardcheck.contract.operations import RawRequest
from shardcheck.layouts.fragments import Fragment, Manifest, parse
from shardcheck.layouts.records import record
from shardcheck.reference.validation import check_unique
from shardcheck.tensors.digests import digest_json


def manifest_digest(request: RawRequest) -> str:
    """The digest of what the fragments are, wherever they are stored. Raises `Refusal`."""
    fragments = parse(request.document, Manifest).fragments
    check_unique("fragment_id", (fragment.fragment_id for fragment in fragments))
    return digest_json([_canonical(f) for f in sorted(fragments, key=lambda fragment: fragment.fragment_id)])


def _canonical(fragment: Fragment) -> dict[str, Any]:
    fields = record(fragment)
    del fields["payload_file"], fields["payload_key"]
    fields["topology_coordinates"].sort()
    fields["evidence_refs"].sort()
    return fields
