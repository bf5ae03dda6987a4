"""Our own format: manifest.json, and the safetensors files that it lists."""

from shardcheck.checkpoints.files.safetensors_files import read_payloads
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Extras, Inventory, Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.layouts.fragments import Fragment
from shardcheck.reference.validation import check_file_name, check_unique
from shardcheck.systems.native.decoding import read_manifest
from shardcheck.systems.native.manifest import MANIFEST_FILE, FolderManifest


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
        manifest = read_manifest(source.file(MANIFEST_FILE))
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

    tensor_files: dict[str, list[Fragment]] = {name: [] for name in files if name.endswith(".safetensors")}
    for fragment in manifest.fragments:
        tensor_files.setdefault(fragment.payload_file, []).append(fragment)
    payloads: dict[str, Payload] = {}
    for name, fragments in sorted(tensor_files.items()):
        stored = read_payloads(listed(name)).payloads
        payloads |= {each.fragment_id: _payload(each, files[name], stored) for each in fragments}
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
    return payload
