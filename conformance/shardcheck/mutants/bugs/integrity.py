"""Rules on files and digests that are only half implemented."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shardcheck.layouts.fragments import FileEntry, Fragment, ReshardDocument
from shardcheck.mutants.bugs.plain_checks import Files, Shards, require
from shardcheck.mutants.bugs.plain_reshard import PlainReshard
from shardcheck.mutants.seeding import bug
from shardcheck.tensors.digests import digest_bytes
from shardcheck.tensors.dtypes import Array


@bug("incomplete-accepted")
class NeverHashesFiles(PlainReshard):
    """Checks a file's size, and not its hash."""

    def check_hash(self, file: FileEntry, data: bytes) -> None:
        pass


@bug("incomplete-accepted")
class HashesFirstChunkOnly(PlainReshard):
    """Hashes a file only if one read of 64 KiB holds it."""

    def check_hash(self, file: FileEntry, data: bytes) -> None:
        if len(data) <= 2**16:
            super().check_hash(file, data)


@bug("incomplete-accepted")
class ComparesShortHashes(PlainReshard):
    """Compares the first 16 digits of a file's hash."""

    def check_hash(self, file: FileEntry, data: bytes) -> None:
        require(digest_bytes(data)[:23] == file.sha256[:23], "digest_mismatch")


@bug("incomplete-accepted")
class HashesOnlyUndigestedFiles(PlainReshard):
    """Skips a file's hash when its fragments have digests, which leave padding out."""

    def check_hash(self, file: FileEntry, data: bytes) -> None:
        if not all(f.fragment_digest for f in self.document.fragments if f.payload_file == file.name):
            super().check_hash(file, data)


@bug("incomplete-accepted")
class IgnoresFileSize(PlainReshard):
    """Checks a file's hash, and not its size."""

    def check_size(self, file: FileEntry, data: bytes) -> None:
        pass


@bug("incomplete-accepted")
class ReadsUsedFilesOnly(PlainReshard):
    """Never looks at a listed file that no fragment uses."""

    def files_to_read(self, document: ReshardDocument) -> Sequence[FileEntry]:
        used = {fragment.payload_file for fragment in document.fragments}
        return [file for file in document.files if file.name in used]


@bug("incomplete-accepted")
class IgnoresStaleFiles(PlainReshard):
    """Never looks for files that are not listed."""

    def check_strays(self, root: Path, files: Sequence[FileEntry]) -> None:
        pass


@bug("incomplete-accepted")
class FindsOnlyStaleRankFiles(PlainReshard):
    """Looks for unlisted files among names like its own."""

    def check_strays(self, root: Path, files: Sequence[FileEntry]) -> None:
        require(
            {p.name for p in root.glob("rank-*.safetensors")} <= {f.name for f in files}, "unexpected_file"
        )


@bug("validation")
class RefusesAnyOtherFile(PlainReshard):
    """Refuses unlisted files of every kind."""

    def check_strays(self, root: Path, files: Sequence[FileEntry]) -> None:
        require(
            {p.name for p in root.iterdir()} <= {"request.json", *(f.name for f in files)}, "unexpected_file"
        )


@bug("incomplete-accepted")
class SkipsMissingFiles(PlainReshard):
    """Carries on with the files that exist, and the fragments in them."""

    def read_files(self, root: Path, document: ReshardDocument) -> Files:
        present = tuple(file for file in document.files if (root / file.name).exists())
        return super().read_files(root, replace(document, files=present))

    def load(self, fragments: Sequence[Fragment], files: Files) -> Shards:
        return super().load([fragment for fragment in fragments if fragment.payload_file in files], files)


@bug("validation")
class FollowsLinks(PlainReshard):
    """Tests the file that a link leads to."""

    def check_regular(self, path: Path) -> None:
        require(path.is_file(), "not_a_regular_file")


@bug("validation")
class AllowsSubfolders(PlainReshard):
    """Refuses `..` in a name, but not a separator."""

    def check_name(self, name: str) -> None:
        super().check_name(name.replace("/", "_"))


@bug("validation")
class AllowsParentFolder(PlainReshard):
    """Refuses only absolute names."""

    def check_name(self, name: str) -> None:
        require(not name.startswith("/"), "unsafe_path")


@bug("validation")
class CrashesOnBadHeader(PlainReshard):
    """Parses a header by itself, and lets the parser's error escape."""

    def decode(self, data: bytes) -> dict[str, Array]:
        json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        return super().decode(data)


@bug("incomplete-accepted")
class NeverHashesFragments(PlainReshard):
    """Checks files' hashes, and not fragments' digests."""

    def check_digests(self, shards: Shards) -> None:
        pass


@bug("incomplete-accepted")
class HashesWantedFragmentsOnly(PlainReshard):
    """Checks the digests of only those tensors that a target names."""

    def check_digests(self, shards: Shards) -> None:
        wanted = {target.logical_tensor_id for target in self.document.targets}
        super().check_digests([shard for shard in shards if shard.record.logical_tensor_id in wanted])


@bug("incomplete-accepted")
class HashesFirstReplicaOnly(PlainReshard):
    """Checks the digest of only one member of a group."""

    def check_digests(self, shards: Shards) -> None:
        super().check_digests([shard for shard in shards if not shard.record.replica.member_index])


@bug("incomplete-accepted")
class HashesEachPayloadOnce(PlainReshard):
    """Checks one fragment of each shared buffer."""

    def check_digests(self, shards: Shards) -> None:
        super().check_digests(
            list({(s.record.payload_file, s.record.payload_key): s for s in shards}.values())
        )


@bug("incomplete-accepted")
class NullDigestStopsChecking(PlainReshard):
    """Checks no digest once one is null."""

    def check_digests(self, shards: Shards) -> None:
        if all(shard.record.fragment_digest for shard in shards):
            super().check_digests(shards)


@bug("validation")
class RefusesNullDigests(PlainReshard):
    """Demands a digest of every fragment."""

    def check_digests(self, shards: Shards) -> None:
        require(all(shard.record.fragment_digest for shard in shards), "digest_mismatch")
        super().check_digests(shards)
