"""The rules that need the files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import read_whole
from shardcheck.layouts.fragments import FileEntry, Fragment
from shardcheck.reference.execution import whole
from shardcheck.reference.validation import StoredTensor, check_file_name, tie_groups
from shardcheck.tensors import tensorfile
from shardcheck.tensors.arrays import to_numpy, to_torch
from shardcheck.tensors.digests import digest_array, digest_bytes
from shardcheck.tensors.dtypes import Array, dtype_of


def read_files(root: Path, files: Sequence[FileEntry]) -> dict[str, bytes]:
    """The bytes of each listed file, which are what was hashed: nothing is read twice."""
    listed = {file.name for file in files}
    for path in sorted(root.iterdir()):
        if path.name.endswith(".safetensors") and path.name not in listed:
            raise Refusal(f"{path.name!r} is in the folder but not in `files`", "unexpected_file")
    contents = {}
    for file in files:
        check_file_name(file.name)
        data = contents[file.name] = read_whole(root / file.name, follow_links=False)[0]
        if len(data) != file.size:
            raise Refusal(f"{file.name!r} has {len(data)} bytes, not {file.size}", "digest_mismatch")
        if digest_bytes(data) != file.sha256:
            raise Refusal(f"{file.name!r} does not have its listed sha256", "digest_mismatch")
    return contents


def load_payloads(
    contents: Mapping[str, bytes], tensors: Mapping[str, StoredTensor]
) -> dict[str, torch.Tensor]:
    """Each fragment's stored tensor by `fragment_id`, once payloads, replicas and ties are checked."""
    used = {fragment.payload_file for t in tensors.values() for group in t.groups for fragment in group}
    files = {
        name: tensorfile.decode(data, repr(name))
        for name, data in contents.items()
        if name in used or name.endswith(".safetensors")
    }
    payloads = {}
    for tensor in tensors.values():
        for group in tensor.groups:
            digests = [_check_payload(member, files[member.payload_file]) for member in group]
            for member, digest in zip(group, digests, strict=True):
                if digest != digests[0]:
                    pair = f"{group[0].fragment_id!r} and {member.fragment_id!r}"
                    raise Refusal(f"replicas {pair} hold different bytes", "replica_mismatch")
            payloads[group[0].fragment_id] = to_torch(files[group[0].payload_file][group[0].payload_key])
    for group_id, tied in tie_groups(tensors).items():
        if len({digest_array(to_numpy(whole(tensor, payloads))) for tensor in tied}) > 1:
            names = ", ".join(repr(tensor.name) for tensor in tied)
            raise Refusal(f"tie group {group_id!r} ({names}) holds different bytes", "tie_mismatch")
    return payloads


def _check_payload(fragment: Fragment, file: Mapping[str, Array]) -> str:
    """Returns the digest of its elements."""
    what = f"fragment {fragment.fragment_id!r} ({fragment.payload_key!r} in {fragment.payload_file!r})"
    payload = file.get(fragment.payload_key)
    if payload is None:
        raise Refusal(f"{what} has no payload", "missing_tensor")
    if dtype_of(payload) != fragment.dtype:
        raise Refusal(f"{what} is stored as {dtype_of(payload)}, not {fragment.dtype}", "dtype_mismatch")
    if payload.shape != fragment.local_shape:
        shapes = f"{list(payload.shape)}, not {list(fragment.local_shape)}"
        raise Refusal(f"{what} is stored with shape {shapes}", "shape_mismatch")
    digest = digest_array(payload[fragment.content.selector])
    if fragment.fragment_digest not in (None, digest):
        raise Refusal(f"{what} does not have its fragment_digest", "digest_mismatch")
    return digest
