"""Finding an implementation, and reading what it declares."""

import sys
from contextlib import closing

import pytest

from shardcheck.contract.errors import InputError
from shardcheck.runner.clients import InProcess, Limits, Remote, connect
from shardcheck.runner.running import Runner
from tests.helpers import cases_of

(CASE,) = cases_of({"name": "a", "tensors": {"w": [2]}})
DECLINER = """
import codecs, io, os, sys, shardcheck
{at_import}
class X:
    def reshard(self, request):
        {in_a_case}
        print("said")
        raise shardcheck.Unsupported("declined")
"""


def greeting_of(**members):
    return InProcess(type("Mine", (), {"manifest": lambda self, request: {}, **members})).greeting


@pytest.mark.parametrize(
    ("name", "value", "meant"),
    [("reshrad", print, "reshard"), ("output_dytpe", "float16", "output_dtype"), ("paln", print, "plan")],
)
def test_swapped_letters_stop_the_run(name, value, meant):
    with pytest.raises(InputError, match=f"'{name}'.*did you mean '{meant}'"):
        greeting_of(**{name: value})


def test_other_near_misses_are_named_but_helpers_are_not():
    greeting = greeting_of(Reshard=print, grade="values", merge_adapters=print)
    assert dict(greeting.near_misses) == {
        "Reshard": "reshard",
        "grade": "grades",
        "merge_adapters": "merge_adapter",
    }
    assert not greeting_of(block=print, reshard=lambda self, request: self.block(), _plan=print).near_misses


def test_a_programs_near_misses_are_named():
    hello = '{"protocol": 1, "name": "x", "operations": ["reshrad"], "output_dytpe": "float16", "mine": 1}'
    with closing(Remote("cmd:x", [sys.executable, "-c", f"input(); print({hello!r})"], Limits())) as client:
        assert dict(client.greeting.near_misses) == {"reshrad": "reshard", "output_dytpe": "output_dtype"}


def answers(spec, count=1):
    with closing(connect(spec, Limits())) as client:
        return [(o.message, o.stderr) for o in (Runner(client, {}).run(CASE) for _ in range(count))]


@pytest.mark.parametrize("initial", ["from .sub.impl import X", None])
def test_a_file_may_import_from_its_package(tmp_path, initial):
    (tmp_path / "pkg/sub").mkdir(parents=True)
    if initial:
        (tmp_path / "pkg/__init__.py").write_text(initial)
    (tmp_path / "pkg/above.py").touch()
    (tmp_path / "pkg/sub/beside.py").touch()
    text = DECLINER.format(at_import="from .. import above", in_a_case="from . import beside")
    (tmp_path / "pkg/sub/impl.py").write_text(text)
    assert answers(f"{tmp_path}/pkg/sub/impl.py:X") == [("declined", "said")]


@pytest.mark.parametrize(
    "rewrap",
    [
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer); sys.stderr = io.TextIOWrapper(sys.stderr.buffer)",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding='utf-8')",
        "sys.stdout = os.fdopen(sys.stdout.fileno(), 'w'); sys.stderr.close()",
    ],
)
def test_it_may_rewrap_its_streams(tmp_path, rewrap):
    (tmp_path / "impl.py").write_text(DECLINER.format(at_import=rewrap, in_a_case=rewrap))
    assert answers(f"{tmp_path}/impl.py:X", 3) == [("declined", "said")] * 3
