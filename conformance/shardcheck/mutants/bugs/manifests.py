"""Mistakes in the manifest digest."""

import json
from collections.abc import Sequence
from typing import Any

from shardcheck.kit.request import Request
from shardcheck.layouts.fragments import Fragment, Manifest, parse
from shardcheck.mutants.bugs.plain_checks import require
from shardcheck.mutants.seeding import bug
from shardcheck.tensors.digests import digest_bytes

Record = dict[str, Any]
FIELDS = Fragment.__dataclass_fields__.keys() - {"payload_file", "payload_key"}


class PlainManifest:
    def manifest(self, request: Request) -> dict[str, str]:
        self.check(request.document)
        records = [self.canonical(fragment) for fragment in self.ordered(request.document["fragments"])]
        return {"manifest_digest": digest_bytes(self.encode(records).encode())}

    def check(self, document: Any) -> None:
        ids = [fragment.fragment_id for fragment in parse(document, Manifest).fragments]
        require(len(set(ids)) == len(ids), "invalid_document")

    def ordered(self, fragments: Sequence[Record]) -> Sequence[Record]:
        return sorted(fragments, key=lambda fragment: fragment["fragment_id"])

    def canonical(self, fragment: Record) -> Record:
        record = {key: value for key, value in fragment.items() if key in FIELDS}
        return record | {key: sorted(record[key]) for key in ("topology_coordinates", "evidence_refs")}

    def encode(self, records: Sequence[Record]) -> str:
        return json.dumps(records, sort_keys=True, separators=(",", ":"))


@bug("manifest")
class ManifestInListOrder(PlainManifest):
    """Hashes the records in the order of the request."""

    def ordered(self, fragments: Sequence[Record]) -> Sequence[Record]:
        return fragments


@bug("manifest")
class ManifestSortedWithoutCase(PlainManifest):
    """Sorts ids without regard to case."""

    def ordered(self, fragments: Sequence[Record]) -> Sequence[Record]:
        return sorted(fragments, key=lambda fragment: fragment["fragment_id"].lower())


@bug("manifest")
class ManifestSortedByTensor(PlainManifest):
    """Sorts the records by tensor first."""

    def ordered(self, fragments: Sequence[Record]) -> Sequence[Record]:
        return sorted(
            fragments, key=lambda fragment: (fragment["logical_tensor_id"], fragment["fragment_id"])
        )


@bug("manifest")
class ManifestMergesReplicas(PlainManifest):
    """Hashes one member of each replica group."""

    def ordered(self, fragments: Sequence[Record]) -> Sequence[Record]:
        return super().ordered([f for f in fragments if not f["replica"]["member_index"]])


@bug("manifest")
class ManifestKeepsPayloadKey(PlainManifest):
    """Leaves out payload_file, but not payload_key."""

    def canonical(self, fragment: Record) -> Record:
        return super().canonical(fragment) | {"payload_key": fragment["payload_key"]}


@bug("manifest")
class ManifestKeepsUnknownFields(PlainManifest):
    """Hashes fields that the format does not name."""

    def canonical(self, fragment: Record) -> Record:
        return {k: v for k, v in fragment.items() if not k.startswith("payload_")} | super().canonical(
            fragment
        )


@bug("manifest")
class ManifestCoordinatesUnsorted(PlainManifest):
    """Leaves topology_coordinates as they come."""

    def canonical(self, fragment: Record) -> Record:
        return super().canonical(fragment) | {"topology_coordinates": fragment["topology_coordinates"]}


@bug("manifest")
class ManifestEvidenceAsSet(PlainManifest):
    """Drops repeated evidence_refs while sorting them."""

    def canonical(self, fragment: Record) -> Record:
        return super().canonical(fragment) | {"evidence_refs": sorted(set(fragment["evidence_refs"]))}


@bug("manifest")
class ManifestSortsPartitionAxes(PlainManifest):
    """Sorts partition_axes too."""

    def canonical(self, fragment: Record) -> Record:
        return super().canonical(fragment) | {"partition_axes": sorted(fragment["partition_axes"])}


@bug("manifest")
class ManifestWritesAbsentRange(PlainManifest):
    """Writes an absent flat_range as null."""

    def canonical(self, fragment: Record) -> Record:
        return {"flat_range": None} | super().canonical(fragment)


@bug("manifest")
class ManifestDropsFlatRange(PlainManifest):
    """Knows only the required fields."""

    def canonical(self, fragment: Record) -> Record:
        return {key: value for key, value in super().canonical(fragment).items() if key != "flat_range"}


@bug("manifest")
class ManifestNotEscaped(PlainManifest):
    """Hashes non-ASCII text as UTF-8."""

    def encode(self, records: Sequence[Record]) -> str:
        return json.dumps(records, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


@bug("manifest")
class ManifestAcceptsDuplicateIds(PlainManifest):
    """Never compares fragment ids."""

    def check(self, document: Any) -> None:
        parse(document, Manifest)
