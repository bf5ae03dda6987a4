import tomllib

from hypothesis import strategies as st

from shardcheck.judge.outcome import Outcome
from shardcheck.runner.fuzzing import Campaign
from tests.helpers import cli, run_suite

FUZZ = ["--impl-fuzz=500", "--impl-grade=values", "-k", "fuzz"]


def spoil(project, condition):
    """Make the program lose each target's first element when the condition holds."""
    line = '        result[target["payload_key"]] ='
    source = (project / "impl.py").read_text()
    bug = f"        if stored and ({condition}):\n            stored[0] = bytes(len(stored[0]))\n"
    (project / "impl.py").write_text("import random\n" + source.replace(line, bug + line))


def test_a_bug_that_the_corpus_misses_is_found_shrunk_and_saved(suite, project):
    # No fixed case cuts up a tensor with a side of 9 or 18.
    spoil(project, '{9, 18} & set(target["global_shape"]) and any(target["element_offset"])')
    assert suite("--impl-cases=builtin", "--impl-grade=values").status == 0
    run = suite(*FUZZ, "--impl-save=found")
    failure = run.report["fuzz"]["failure"]
    assert (run.status, failure["verdict"], failure["flaky"]) == (1, "wrong", False)
    (recipe,) = (tomllib.loads(path.read_text()) for path in project.glob("found/fuzz/*.toml"))
    assert list(recipe["tensors"].values()) == [{"shape": [9]}]
    assert cli("verify", project / "found").returncode == 0
    again = run_suite(f"--impl={run.report['implementation']['spec']}", "--impl-cases=found", cwd=project)
    assert list(again.verdicts.values()) == ["wrong"]
    assert suite(*FUZZ).report["fuzz"] == run.report["fuzz"], "runs repeat"


def test_a_flaky_implementation_is_called_flaky_and_nothing_is_saved(suite, project):
    spoil(project, "(calls := globals().setdefault('calls', [])).append(1) or len(calls) == 30")
    run = suite(*FUZZ, "--impl-save=found")
    assert (run.status, run.report["fuzz"]["failure"]["flaky"]) == (1, True)
    assert "flaky: the same generated case got the verdicts wrong, pass" in run.output
    assert not (project / "found").exists()


def test_generated_defects_find_a_missing_check(suite):
    run = suite("--impl-fuzz=100", "--impl-grade=structure", "-k", "fuzz")
    assert run.status == 1
    assert "defect" in run.report["fuzz"]["failure"]["recipe"]


def test_a_recipe_that_is_drawn_again_is_asked_and_counted_once():
    asked = []
    campaign = Campaign(lambda cases: asked.append(cases[0]) or Outcome("pass"))
    sums = st.lists(st.integers(0, 30), min_size=3).map(sum)
    campaign.run(sums.map(lambda total: ({"purpose": total}, [total])), 100, seed=0)
    assert campaign.finding is None
    assert len(asked) == len(set(asked)) == campaign.tried["pass"] == 100
