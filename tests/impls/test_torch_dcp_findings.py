"""Each script in findings/ shows its fault with torch alone."""

import runpy

import pytest

from tests.helpers import CHECKOUT

PATTERNS = ("torch_consolidate_*.py", "torch_dcp_empty_*.py", "torch_hf_*.py")
SCRIPTS = sorted(path for pattern in PATTERNS for path in (CHECKOUT / "findings").glob(pattern))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_the_fault_is_still_there(script, capsys):
    assert "shardcheck" not in script.read_text()
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(str(script), run_name="__main__")
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert stopped.value.code == 1 and lines["expected"] != lines["actual"]
