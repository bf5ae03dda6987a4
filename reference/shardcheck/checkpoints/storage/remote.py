"""Locations in an object store or on the Hugging Face hub. Credentials and retries are fsspec's business."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from shardcheck.checkpoints.storage.locations import Kind, Reader
from shardcheck.checkpoints.storage.ranges import RangeCache, RangeReader
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.files import Stamp, changed

# Each scheme, which is also the name of the extra that installs its library, and the options of a read.
SCHEMES: dict[str, dict[str, str]] = {"s3": {}, "gs": {}, "hf": {"cache_type": "none"}}
# What each library calls the mark that changes with a file's content.
_VERSION_KEYS = ("ETag", "generation", "blob_id", "xet_hash")
# On the hub, `@` also leads a revision.
_CREDENTIALS = {"hf": r"^([^/@]*:.*|hf_[^/@]*)@", "other": r"^([^/@]*:.*|[^/@]*)@"}
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN")


def remote_path(url: str) -> "RemotePath | None":
    """None unless it has a scheme that we read."""
    scheme, separator, rest = url.partition("://")
    if not separator or scheme not in SCHEMES:
        return None
    path = re.sub(_CREDENTIALS.get(scheme, _CREDENTIALS["other"]), "", rest, flags=re.DOTALL).partition("?")[
        0
    ]
    if path != rest:
        advice = "give credentials as the storage's own tools take them, such as in the environment"
        raise InputError(f"{scheme}://{path}: a URL may hold no credentials or query; {advice}")
    if not path.strip("/"):
        raise InputError(f"{url}: names no bucket or repository")
    return RemotePath(_Store(scheme, path), path.strip("/"))


class _Store:
    """What the locations under one URL share. A listing answers all later questions about its files."""

    def __init__(self, scheme: str, path: str) -> None:
        import fsspec

        self.scheme = scheme
        self.listings: dict[str, dict[str, Any]] = {}
        self.ranges = RangeCache(self._fetch)
        with self.asking(path):
            self.system = fsspec.filesystem(scheme)
            self.system.invalidate_cache()
            self._signed = None
            if scheme == "s3":
                from shardcheck.checkpoints.storage.signed import SignedRanges

                self._signed = SignedRanges(self.system)

    def facts(self, path: str) -> Any:
        """None if nothing is there."""
        folder, _, name = path.rpartition("/")
        if folder in self.listings:
            return self.listings[folder].get(name)
        return self.fresh_facts(path)

    def fresh_facts(self, path: str) -> Any:
        with self.asking(path):
            try:
                return self.system.info(path)
            except FileNotFoundError:
                return None

    def listing(self, path: str) -> dict[str, Any]:
        if path not in self.listings:
            with self.asking(path):
                entries = self.system.ls(path, detail=True)
            # Some tools mark a folder with an empty object, of its name or with a slash after it.
            entries = sorted(entries, key=lambda entry: (entry["size"] or 0, entry["type"] == "directory"))
            named = {entry["name"].strip("/"): entry for entry in entries}
            self.listings[path] = {name.rpartition("/")[2]: e for name, e in named.items() if name != path}
        return self.listings[path]

    @contextmanager
    def asking(self, path: str) -> Iterator[None]:
        """A failure is an `InputError`, so that nobody takes it for a fault in the checkpoint and goes on."""
        url = f"{self.scheme}://{path}"
        try:
            yield
        except FileNotFoundError as error:
            raise Refusal(f"{url}: is missing: no such file", "missing_file") from error
        except ImportError as error:
            raise InputError(f"{url}: needs shardcheck's extra [{self.scheme}]: {error}") from error
        except Exception as error:  # Each library has its own, and passes on its HTTP client's.
            cause = f"{type(error).__name__}: {_without_secrets(str(error))}"
            raise InputError(f"{url}: cannot be read: {cause}") from error

    def _fetch(self, path: str, start: int, stop: int) -> bytes:
        data = self._signed.fetch(path, start, stop) if self._signed else None
        if data is None:
            with self.asking(path):
                data = self.system.cat_file(path, start=start, end=stop, **SCHEMES[self.scheme])
        if len(data) != stop - start:
            cause = f"{stop - start} bytes were asked for and {len(data)} came"
            raise InputError(f"{self.scheme}://{path}: changed, or cannot be read by ranges: {cause}")
        return data


@dataclass(frozen=True)
class RemotePath:
    _store: _Store
    _path: str
    is_remote = True

    def __str__(self) -> str:
        return f"{self._store.scheme}://{self._path}"

    @property
    def name(self) -> str:
        return self._path.rpartition("/")[2]

    @property
    def parent(self) -> "RemotePath":
        return RemotePath(self._store, self._path.rpartition("/")[0])

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self._store, f"{self._path}/{name}")

    def kind(self) -> Kind:
        facts = self._store.facts(self._path)
        return "missing" if facts is None else "file" if facts["type"] == "file" else "folder"

    def is_link(self) -> bool:
        return False

    def real(self) -> str:
        return str(self)

    def names(self) -> list[str]:
        return sorted(self._store.listing(self._path))

    def stamp(self) -> Stamp:
        if (facts := self._store.facts(self._path)) is None:
            raise Refusal(f"{self}: is missing: no such file", "missing_file")
        if facts["type"] != "file":
            raise Refusal(f"{self}: is not a regular file", "not_a_regular_file")
        return _stamp_of(facts)

    def opened(self, stamp: Stamp) -> AbstractContextManager[Reader]:
        return nullcontext(RangeReader(self._store.ranges, self._path, stamp.size))

    def check_unchanged(self, stamp: Stamp) -> None:
        with self._store.asking(self._path):
            self._store.system.invalidate_cache(self._path)
        facts = self._store.fresh_facts(self._path)
        if facts is None or _stamp_of(facts) != stamp:
            raise changed(self)


def _stamp_of(facts: dict[str, Any]) -> Stamp:
    version = repr([facts.get(key) for key in _VERSION_KEYS])
    return Stamp(facts["size"], zlib.crc32(version.encode()), 0, 0)


def _without_secrets(message: str) -> str:
    """Libraries quote signed URLs, and sometimes a header that they could not send."""
    for name in _SECRET_VARIABLES:
        if secret := os.environ.get(name, "").strip():
            message = message.replace(secret, f"${name}")
    message = re.sub(r"(?<=://)[^/\s]*@|\?[^\s'\"]+", "", message)
    return " ".join(message.split())[:300]
