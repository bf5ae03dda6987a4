from collections import defaultdict
from pathlib import Path

import pytest

from shardcheck.authoring.freezing import freeze
from shardcheck.authoring.recipes import parse_recipe
from tests.helpers import run_suite, still_running

# The verdict, and how its message starts.
EXPECTED = {
    "a_first": ("pass", ""),
    "a_second": ("pass", ""),
    "dies": ("crash", "rank 2: exited with status 7"),
    "disagrees": ("wrong", ""),
    "early_refusal": ("refused", "refused valid input: rank 0: no"),
    "hangs": ("timeout", "rank 1: no answer"),
    "late_refusal": ("refused", "refused valid input: rank 2: too late"),
    "refusal_and_crash": ("crash", "rank 1: KeyError"),
    "too_many": ("unsupported", "needs more than 3 ranks"),
    "z_last": ("pass", ""),
}


@pytest.fixture(scope="module")
def run_and_pids(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    recipes = []
    for name in EXPECTED:
        rows = {"mesh": {"tp": 4 if name == "too_many" else 3}, "shard": [{"match": "*", "dims": {"tp": 0}}]}
        recipe = {
            "purpose": "A test.",
            "name": name,
            "tensors": {name: [12, 2]},
            "source": rows,
            "target": rows,
        }
        recipes.append(parse_recipe(recipe))
    freeze(recipes, folder / "cases")
    run = run_suite(
        f"--impl={Path(__file__).parent / 'on_ranks.py'}:AllGather",
        f"--impl-cases={folder / 'cases'}",
        "--impl-max-ranks=3",
        "--impl-timeout=8",
        env={"PID_FILE": str(folder / "pids")},
    )
    pids = defaultdict(set)
    for name, pid in map(str.split, (folder / "pids").read_text().splitlines()):
        pids[name].add(int(pid))
    return run, pids


def test_ranks_give_one_verdict_that_names_the_culprit(run_and_pids):
    run, pids = run_and_pids
    for name, (verdict, start) in EXPECTED.items():
        result = run.results[f"custom/{name}"]
        assert (result["verdict"], result["message"][: len(start)]) == (verdict, start), name
    assert len(pids["a_first"]) == 3
    assert pids["a_first"] == pids["a_second"], "a sound group is reused"
    assert not pids["dies"] & pids["disagrees"], "a failed group is replaced"
    assert not still_running(set().union(*pids.values()))


def test_a_rank_gets_its_state_dict_and_a_defect_is_still_seen(tmp_path):
    rows = [{"match": "w", "dims": {"tp": 0}}]
    recipe = {
        "purpose": "A test.",
        "tensors": {"w": [6, 2]},
        "source": {"mesh": {"tp": 2}, "shard": rows},
        "target": {"mesh": {"tp": 3}, "shard": rows},
        "defect": {"kind": "missing_file", "file": "rank-00001.safetensors"},
    }
    freeze([parse_recipe(recipe)], tmp_path, False)
    spec = f"{Path(__file__).with_name('on_ranks.py')}:FromStateDicts"
    run = run_suite(f"--impl={spec}", f"--impl-cases={tmp_path}")
    assert run.verdicts == {"custom/case": "pass", "custom/case-missing-file": "unsupported"}, run.output
