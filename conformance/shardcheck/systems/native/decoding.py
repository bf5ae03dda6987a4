"""Reading a manifest whose text is never all in memory, into fragments that share their equal values."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any

import msgspec

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.contract import limits
from shardcheck.contract.text import clean, parse_json
from shardcheck.layouts.fragments import DeclaredPadding, Fragment, Replica, parse
from shardcheck.systems.native.manifest import FolderManifest

_BATCH_BYTES = 4 * 2**20
_MOST_KNOWN = 2**18
_KEY, _ID = b'"fragments"', b'"fragment_id"'
_START = re.compile(_KEY + rb"\s*:\s*\[")
# The last place that looks like the comma between two fragments. Only decoding shows whether it is one.
_LAST_COMMA = re.compile(rb".*\}\s*(,)\s*\{", re.DOTALL)
_SHARED = [each.name for each in fields(Fragment) if each.name not in ("fragment_id", "fragment_digest")]
# A dataclass is slow to hash.
_KEYS = {
    name: attrgetter(*(each.name for each in fields(kind)))
    for name, kind in (("padding", DeclaredPadding), ("replica", Replica))
}


def read_manifest(file: SourceFile) -> FolderManifest:
    """In batches if all is well. Otherwise the slow way, which words the refusal."""
    with contextlib.suppress(msgspec.MsgspecError, RecursionError, UnicodeError):
        if _is_within_limits(file) and (manifest := _in_batches(file.whole.blocks(_BATCH_BYTES))):
            return manifest
    return parse(parse_json(file.text()), FolderManifest)


def _is_within_limits(file: SourceFile) -> bool:
    """As far as can be seen before any object is built."""
    return file.size <= limits.MAX_DOCUMENT_BYTES and (
        file.size <= limits.MAX_FRAGMENTS * len(_ID)
        or sum(block.count(_ID) for block in file.whole.blocks(_BATCH_BYTES)) <= limits.MAX_FRAGMENTS
    )


def _in_batches(blocks: Iterator[bytes]) -> FolderManifest | None:
    text = b""
    while not (start := _START.search(text)):
        if not (block := next(blocks, None)):
            return None
        text += block
    head, text = clean(text[: start.end()]), text[start.end() :]
    # The list might belong to an inner object, or its key only end in that word.
    if msgspec.json.decode(head + b"0]}", type=dict[str, Any]).popitem() != ("fragments", [0]):
        return None
    fragments: list[Fragment] = []
    known: dict[object, object] = {}
    for block in blocks:
        if comma := _LAST_COMMA.match(text):
            try:
                batch = msgspec.json.decode(b"[%b]" % text[: comma.start(1)], type=list[Fragment])
            except msgspec.DecodeError:
                text += block
                break
            fragments += _sharing(batch, known)
            text = text[comma.end(1) :]
        text += block
    text = b"".join([text, *blocks])
    last = msgspec.json.decode(head + text, type=FolderManifest)
    fragments += _sharing(last.fragments, known)
    # A key that is given again overrules the first.
    if _KEY in text or len(fragments) > limits.MAX_FRAGMENTS:
        return None
    return replace(last, fragments=tuple(fragments))


def _sharing(batch: Sequence[Fragment], known: dict[object, object]) -> Sequence[Fragment]:
    """Decoding gives each fragment its own names, shapes and padding, which is three quarters of its size."""
    if len(known) > _MOST_KNOWN:
        known.clear()
    for name in _SHARED:
        values = list(map(attrgetter(name), batch))
        if name == "element_offset":
            # A grid has few numbers in many offsets.
            values = [tuple(map(known.setdefault, offset, offset)) for offset in values]
        keys = map(_KEYS[name], values) if name in _KEYS else values
        # The slot itself can be set, though the class is frozen.
        list(map(getattr(Fragment, name).__set__, batch, map(known.setdefault, keys, values)))
    return batch
