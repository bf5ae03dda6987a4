"""Fetching ranges from S3 through URLs that s3fs has signed.

s3fs works for milliseconds on each request, all on one thread, and a checkpoint takes thousands of requests.
"""

import os
import threading
import time
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import fsspec
import urllib3

# Any other of s3fs's options may say how a request is to be made, so then it makes them all.
_PLAIN_OPTIONS = {"endpoint_url", "anon", "key", "secret", "token", "profile"}
# A URL is signed anew long before it, or a role's credentials, run out.
_SIGNED_SECONDS = 300
_CONNECTIONS = 16


class SignedRanges:
    """It only ever succeeds or declines. Retries and errors stay s3fs's business."""

    def __init__(self, system: Any) -> None:
        self._system, self._lock = system, threading.Lock()
        self._urls: dict[str, tuple[float, str | None]] = {}
        self._is_open = system.storage_options.keys() <= _PLAIN_OPTIONS
        self._has_worked = False
        timeout = urllib3.Timeout(connect=system.connect_timeout, read=system.read_timeout)
        self._pool = urllib3.PoolManager(
            maxsize=_CONNECTIONS, retries=False, timeout=timeout, ca_certs=os.environ.get("AWS_CA_BUNDLE")
        )

    def fetch(self, path: str, start: int, stop: int) -> bytes | None:
        # Whatever went wrong, s3fs will now meet it too, or knows a way round it.
        with suppress(Exception):
            if self._is_open and (url := self._url(path)):
                headers = {"Range": f"bytes={start}-{stop - 1}"}
                reply = self._pool.request("GET", url, headers=headers, preload_content=False, redirect=False)
                with closing(reply):
                    given = reply.headers.get("Content-Range", "")
                    if reply.status == 206 and given.startswith(f"bytes {start}-{stop - 1}/"):
                        data: bytes = reply.read(decode_content=False)
                        self._has_worked = True
                        return data
        # Some buckets' policies forbid signed URLs.
        self._is_open = self._has_worked
        return None

    def _url(self, path: str) -> str | None:
        """None if it is to be reached through a proxy."""
        with self._lock:
            if path not in self._urls or time.monotonic() > self._urls[path][0]:
                # Unless told, botocore signs URLs in an obsolete way, and for its own region.
                how = {"config_kwargs": {"signature_version": "s3v4"}, "cache_regions": True}
                url = fsspec.filesystem("s3", session=self._system.session, **how).url(path)
                parts = urlsplit(url)
                is_direct = parts.scheme not in getproxies() or proxy_bypass(parts.netloc)
                self._urls[path] = time.monotonic() + _SIGNED_SECONDS, url if is_direct else None
            return self._urls[path][1]
