"""Updating a file of known failures that someone has edited."""

import itertools
import tomllib

import pytest

from shardcheck.runner.known_failures import updated

TABLES = '''# 1 At the top.
version = 1  # 2

# 3 Above a.
[[failure]]  # 4
case = "a"
# 5 Inside a.
verdict = "wrong"  # 6
reason = """It's "bug" #7,
# which is no comment."""

# 8 Above b.
[[failure]]
case = 'b'
verdict = "wrong"
reason = 'See #9'  # 10 It's "known".

# 11 Above c.
[[failure]]
case = "c"
verdict = "wrong"
reason = "C:\\\\"
# 12 At the end.'''
INLINE = """# 1
failure = [  # 2
  # 3
  {case = "a", verdict = "wrong", reason = "#7"},  # 4
  {case = "b", verdict = "wrong", reason = "#9"},  # 5
  # 6
  {case = "c", verdict = "wrong", reason = "c"},
]  # 8
"""


def update(tmp_path, text, **verdicts):
    (tmp_path / "known.toml").write_text(text)
    results = [{"case": case, "verdict": verdict, "message": "new"} for case, verdict in verdicts.items()]
    return updated(tmp_path / "known.toml", "1", results)


def test_a_file_that_is_right_stays_as_it_is(tmp_path):
    assert update(tmp_path, TABLES + "\n", a="wrong", d="pass") == TABLES + "\n"


@pytest.mark.parametrize(
    ("text", "numbers"),
    [(TABLES, "1 2 3 4 5 6 8 10 11 12"), (INLINE, "1 2 3 4 5 6 8")],
    ids=["tables", "inline"],
)
def test_every_comment_stays_whichever_entries_change(tmp_path, text, numbers):
    for verdicts in itertools.product(["wrong", "pass", "crash"], repeat=3):
        found = dict(zip("abc", verdicts, strict=True), d="timeout")
        written = update(tmp_path, text, **found)
        document = tomllib.loads(written)
        listed = sorted((entry["case"], entry["verdict"]) for entry in document["failure"])
        assert (document["version"], listed) == (1, [pair for pair in found.items() if pair[1] != "pass"])
        comments = [line.partition("# ")[2].split()[0] for line in written.splitlines() if "# " in line]
        assert sorted(filter(str.isdigit, comments), key=int) == numbers.split()
        assert ("#7" in written, "#9" in written) == (found["a"] == "wrong", found["b"] == "wrong")


def test_a_comment_stays_above_its_entry(tmp_path):
    assert "# 8 Above b.\n[[failure]]\ncase = 'b'" in update(tmp_path, TABLES, a="pass")
    assert update(tmp_path, "# Nothing yet.", a="wrong").startswith(
        "version = 1\n# Nothing yet.\n\n[[failure]]"
    )
