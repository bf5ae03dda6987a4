"""Our own format: manifest.json, and the safetensors files that it lists."""

import contextlib

import msgspec

from shardcheck.checkpoints.files.safetensors_files import read_payloads
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Extras, Inventory, Payload
from shardcheck.checkpoints.tensors.windows import content_window, is_run
from shardcheck.contract import limits
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.contract.text import parse_json
from shardcheck.layouts.fragments import Fragment, parse
from shardcheck.reference.validation import check_file_name, check_unique
from shardcheck.systems.native.manifest import MANIFEST_FILE, FolderManifest
from shardcheck.tensors.dtypes import itemsize


def detect(source: SourceFolder) -> bool:
    if not source.is_folder:
        return False
    if source.matching(r"rank-\d{5,}\.safetensors"):
        return True
    # Other tools leave files of this name too.
    path = source.root / MANIFEST_FILE
    return path.kind() == "file" and b'"fragments"' in SourceFile(path).text()


def read(source: SourceFolder) -> Inventory:
    origin = source.file(MANIFEST_FILE).path
    with naming(origin):
        manifest = _decode(source.file(MANIFEST_FILE).text())
        check_unique("file name", (file.name for file in manifest.files))
        for file in manifest.files:
            check_file_name(file.name)
        for side in manifest.side_files:
            if side.name in ("", ".", "..") or "/" in side.name or "\0" in side.name:
                raise Refusal(f"side_files: {side.name!r} is not a bare file name", "unsafe_path")
    files = _listed_files(source, manifest)

    def listed(name: str) -> SourceFile:
        if name not in files:
            with naming(origin):
                check_file_name(name)
            raise Refusal(f"{origin}: uses {name!r}, which `files` does not list", "missing_file")
        return files[name]

    used = {fragment.payload_file for fragment in manifest.fragments}
    tensor_files = sorted(used | {name for name in files if name.endswith(".safetensors")})
    headers = {name: read_payloads(listed(name)).payloads for name in tensor_files}
    payloads = {
        each.fragment_id: _payload(each, files[each.payload_file], headers[each.payload_file])
        for each in manifest.fragments
    }
    extras = Extras(
        entries={
            each.name: listed(each.file).blob(each.offset, each.length, f"the entry {each.name!r}")
            for each in manifest.entries
        },
        side_files={each.name: listed(each.file).whole for each in manifest.side_files},
        key_paths=manifest.key_paths,
        flattened=manifest.flattened,
        header_metadata=manifest.header_metadata,
    )
    explained = {*tensor_files, *(e.file for e in manifest.entries), *(s.file for s in manifest.side_files)}
    extras.side_files |= {name: file.whole for name, file in files.items() if name not in explained}
    return Inventory(list(manifest.fragments), payloads, extras)


def _decode(data: bytes) -> FolderManifest:
    """Straight into dataclasses if all is well. Otherwise the slow way, which words the refusal."""
    if data.count(b'"fragment_id"') <= limits.MAX_FRAGMENTS:
        with contextlib.suppress(msgspec.MsgspecError, RecursionError, UnicodeError):
            return msgspec.json.decode(data, type=FolderManifest)
    return parse(parse_json(data), FolderManifest)


def _listed_files(source: SourceFolder, manifest: FolderManifest) -> dict[str, SourceFile]:
    files = {}
    for entry in manifest.files:
        if (source.root / entry.name).is_link():
            raise Refusal(f"{source.root / entry.name}: is a link, not a regular file", "not_a_regular_file")
        file = files[entry.name] = source.file(entry.name)
        if file.size != entry.size:
            cause = f"has {file.size} bytes, but the manifest says {entry.size}"
            raise Refusal(f"{file.path}: {cause}", "digest_mismatch")
        for checksum in filter(None, [entry.sha256, entry.crc32]):
            file.expect(0, file.size, checksum, "the file")
    for name in source.names:
        if name.endswith(".safetensors") and name not in files:
            raise Refusal(
                f"{source.root / name}: is in the folder but not in the manifest", "unexpected_file"
            )
    return files


def _payload(fragment: Fragment, file: SourceFile, payloads: dict[str, Payload]) -> Payload:
    what = f"fragment {fragment.fragment_id!r}"
    payload = payloads.get(fragment.payload_key)
    if payload is None:
        raise Refusal(f"{file.path}: lacks {fragment.payload_key!r}, the payload of {what}", "missing_tensor")
    if (payload.dtype, payload.shape) != (fragment.dtype, fragment.local_shape):
        stored, wanted = (
            f"{payload.dtype} {list(payload.shape)}",
            f"{fragment.dtype} {list(fragment.local_shape)}",
        )
        code = "shape_mismatch" if payload.dtype == fragment.dtype else "dtype_mismatch"
        raise Refusal(f"{file.path}: {what} is stored as {stored}, not {wanted}", code)
    # `verification` takes those whose elements lie apart, and validation those that do not fit.
    if fragment.fragment_digest and fragment.element_extent == payload.shape and not fragment.flat_range:
        file.expect(payload.start, payload.nbytes, fragment.fragment_digest, what)
    elif fragment.fragment_digest and fragment.padded_shape == payload.shape:
        content = content_window(fragment)
        if is_run(content):
            size, count = itemsize(payload.dtype), fragment.content.size
            start = payload.start + content.start * size if count else payload.start
            file.expect(start, count * size, fragment.fragment_digest, what)
    return payload
