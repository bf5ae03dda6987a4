import json
import shlex
import sys

from tests.helpers import CHECKOUT, cli, run_suite


def test_the_starter_passes_the_simple_cases_and_is_never_overwritten(tmp_path):
    done = cli("init", cwd=tmp_path)
    run = run_suite(
        *shlex.split(done.stdout.partition("now run: ")[2])[1:], "--impl-min-pass=50", cwd=tmp_path
    )
    assert run.status == 0, run.output
    (tmp_path / "my_impl.py").write_text("mine")
    done = cli("init", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "my_impl.py").read_text()) == (2, "mine")


def test_the_example_program_needs_only_the_standard_library():
    command = shlex.join([sys.executable, "-S", "-I", str(CHECKOUT / "examples/stdlib_impl.py")])
    run = run_suite(f"--impl=cmd:{command}", "--impl-exact-codes", "--impl-min-pass=200")
    assert run.status == 0, run.output


def test_list_and_show():
    listed = json.loads(cli("list", "even/rows-2-to-4", "--json").stdout)
    assert [(case["id"], case["features"]) for case in listed] == [("even/rows-2-to-4", ["target_sharded"])]
    shown = cli("show", "even/rows-2-to-4").stdout
    assert "  a a a   b = [2:4, 0:3] on rank 1\n" in shown
    assert "  d d d   d = [3:4, 0:3] on rank 3\n" in shown


def test_an_unknown_case_is_one_line_with_the_nearest():
    done = cli("show", "even/rows-2-too-4")
    assert done.returncode == 2
    assert done.stderr == (
        "shardcheck: there is no case 'even/rows-2-too-4'; did you mean 'even/rows-2-to-4'? "
        "For your own, add --cases DIR\n"
    )


def test_every_case_can_be_drawn():
    from shardcheck.cli.drawing import draw_case
    from shardcheck.corpus.discovery import load_corpus

    for case in load_corpus().cases.values():
        assert list(draw_case(case))[1] == case.purpose
