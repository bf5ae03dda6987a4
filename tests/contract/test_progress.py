import io
import sys

import pytest

from shardcheck.contract import progress


@pytest.mark.parametrize(
    ("is_terminal", "patience", "is_shown"), [(True, 0, True), (True, 600, False), (False, 0, False)]
)
def test_only_slow_steps_are_counted_and_only_on_a_terminal(monkeypatch, is_terminal, patience, is_shown):
    stderr = type("Stream", (io.StringIO,), {"isatty": lambda _: is_terminal})()
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setenv("TERM", "xterm")
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    assert [*progress.counted("abc", "Spelling")] == [*"abc"]
    shown = stderr.getvalue()
    assert "Spelling" in shown and "2/3" in shown if is_shown else not shown
