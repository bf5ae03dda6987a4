"""Implementations that the tests run in real worker processes."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from shardcheck.tensors import tensorfile


def right(request):
    """The answer for row shards, without importing torch."""
    import numpy as np

    rows = sorted(request.fragments, key=lambda fragment: fragment.element_offset)
    pieces = [tensorfile.decode((request.root / f.payload_file).read_bytes())[f.payload_key] for f in rows]
    return {t.payload_key: np.concatenate(pieces)[t.box.slices] for t in request.targets}


class ByName:
    """Does what the case's tensor is named for, and then answers rightly."""

    def reshard(self, request):
        return getattr(self, request.fragments[0].logical_tensor_id)(request) or right(request)

    def behaves(self, request):
        assert "PYTEST_CURRENT_TEST" not in os.environ
        assert "behaves" not in str(request.root)
        assert {path.name for path in request.root.parent.rglob("*.*")} == {"request.json"} | {
            file.name for file in request.files
        }

    def hangs(self, request):
        children = [
            subprocess.Popen(["sleep", "600"]),
            subprocess.Popen(["sleep", "600"], start_new_session=True),
        ]
        Path(os.environ["PID_FILE"]).write_text(
            " ".join(str(pid) for pid in [os.getpid(), *(c.pid for c in children)])
        )
        time.sleep(600)

    def exits(self, request):
        subprocess.Popen(["sleep", "600"])  # It keeps the pipes open.
        print("last words", file=sys.stderr)
        os._exit(3)

    def segfaults(self, request):
        os.kill(os.getpid(), signal.SIGSEGV)

    def raises(self, request):
        raise ValueError("no \x1b[31mgood")

    def calls_exit(self, request):
        sys.exit(0)

    def floods(self, request):
        sys.stderr.write("x" * 20_000_000)

    def prints(self, request):
        print("from Python")
        libc = ctypes.CDLL(None)
        libc.puts(b"from C")
        libc.fflush(None)

    def reads_stdin(self, request):
        assert sys.stdin.read() == ""

    def edits_input(self, request):
        answer = right(request)
        with (request.root / request.files[0].name).open("r+b") as file:
            file.write(b"\xff")
        return answer

    def deletes_input(self, request):
        answer = right(request)
        (request.root / "request.json").unlink()
        return answer

    def returns_a_list(self, request):
        return list(right(request).values())

    def omits(self, request):
        return dict(list(right(request).items())[1:])

    def adds(self, request):
        return right(request) | {"extra": next(iter(right(request).values()))}
