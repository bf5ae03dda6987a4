"""`run:COMMAND`: its verdicts, and the fork server that runs Python commands."""

import json
import os
import shlex
import sys
from contextlib import closing

import pytest

from shardcheck.contract.errors import InputError
from shardcheck.runner.clients import Limits, connect
from shardcheck.runner.commands.template import as_python, check_placeholders, fill
from shardcheck.runner.running import Runner
from tests.helpers import still_running
from tests.model_helpers import model_case

PYTHON = shlex.quote(sys.executable)
VALID = model_case("llama")
INVALID = model_case("llama", defect={"kind": "missing_tensors", "match": "*.k_proj.*"})
COPY = "import shutil, sys\nshutil.copytree(sys.argv[1], sys.argv[2])\n"
NOTE = "print(__name__, file=open('imported', 'a'), flush=True)\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__in__', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def run(command, *cases, timeout=30, preload=True):
    """The outcomes, and the client's notes."""
    with closing(connect(f"run:{command}", Limits(timeout), preload=preload)) as client:
        return [Runner(client, {INVALID.twin: VALID}).run(case) for case in cases], client.notes


def verdicts(command, count=3, **options):
    outcomes, notes = run(command, *[VALID] * count, **options)
    assert not notes
    return [outcome.verdict for outcome in outcomes]


@pytest.mark.parametrize(
    ("command", "verdict", "said"),
    [
        ("cp -r {input} {output}", "pass", ""),
        ("cp {input}/model.safetensors {output}.safetensors", "pass", ""),
        ("no-such-program {input}", "crash", "cannot run 'no-such-program': No such file"),
        (f"{PYTHON} -m no_such_module", "crash", "No module named no_such_module"),
        ("sh -c 'echo all done'", "crash", "wrote nothing\nthe end of its output:\nall done"),
        (
            "sh -c 'cp -r {input} {output}; echo no >&2; exit 3'",
            "crash",
            "status 3: no\nthe end of its output:\nno",
        ),
        ("sh -c 'cp -r {input} {output}; echo >> {input}/config.json'", "wrong", "changed its input file"),
        ("sh -c 'test ! -e {output} && test -f {model}/config.json && echo {files}'", "crash", "output:\n1"),
    ],
)
def test_a_valid_case(command, verdict, said):
    (outcome,), _ = run(command, VALID)
    assert (outcome.verdict, said in outcome.message) == (verdict, True), outcome


@pytest.mark.parametrize(
    ("otherwise", "verdict"), [("exit 1", "pass"), ("kill -SEGV $$", "crash"), ("true", "accepted")]
)
def test_only_an_exit_status_is_a_refusal(otherwise, verdict):
    script = f"cp -r {{input}} {{output}}; grep -q k_proj {{input}}/model.safetensors || {otherwise}"
    assert run(shlex.join(["sh", "-c", script]), INVALID)[0][0].verdict == verdict
    assert run("false", INVALID)[0][0].verdict == "unproven"


@pytest.mark.parametrize("preload", [True, False])
def test_a_hang_is_a_timeout_that_leaves_no_process(folder, preload):
    text = "import subprocess\nchild = subprocess.Popen(['sleep', '600'])\nprint(child.pid)\nchild.wait()"
    write(folder, hang=text)
    (outcome,), _ = run(f"{PYTHON} -u hang.py", VALID, timeout=2, preload=preload)
    pid = int(outcome.message.rpartition("\n")[2])
    assert outcome.verdict == "timeout"
    assert not still_running([pid])


@pytest.mark.parametrize("start", [f"{PYTHON} tool.py", f"env A=1 {PYTHON} -W ignore -m tool", "./tool.py"])
def test_imports_are_paid_for_at_the_start_and_no_state_is_left(folder, start):
    tool = f"""#!{sys.executable}
import os, lib.early as early
assert __name__ == "__main__" and not early.SEEN and "SEEN" not in os.environ and not os.path.exists("tool")
early.SEEN.append(1)
os.environ["SEEN"], os.environ["MODE"] = "1", "set first"
def late():
    import late
    assert late.MODE == "set first"
late()
os.chdir("/")
"""
    write(
        folder,
        tool=tool + COPY,
        lib__in____init__=NOTE,
        lib__in__early=NOTE + "SEEN = []",
        late=NOTE + "import os\nMODE = os.environ['MODE']",
    )
    (folder / "tool.py").chmod(0o755)
    assert verdicts(f"{start} {{input}} {{output}}", 5) == ["pass"] * 5
    assert (folder / "imported").read_text().split() == ["lib", "lib.early", "late"]


@pytest.mark.parametrize(
    "module",
    [
        COPY,
        "import argparse, shutil\nshutil.copytree(*argparse.ArgumentParser().parse_known_args()[1])",
        "import tempfile\nHOME = tempfile.mkdtemp()",
        "import threading\nTHREAD = threading.Timer(600, print)\nTHREAD.daemon = True\nTHREAD.start()",
    ],
)
def test_a_module_that_belongs_to_one_case_is_imported_for_each(folder, module):
    main = """
import os, shutil, sys
from . import work
assert not hasattr(work, "THREAD") or work.THREAD.is_alive()
hasattr(work, "HOME") and os.mkdir(work.HOME + "/only once")
os.path.exists(sys.argv[2]) or shutil.copytree(sys.argv[1], sys.argv[2])
"""
    write(folder, pkg__in____main__=main, pkg__in__work="import heavy\n" + module, heavy=NOTE)
    assert verdicts(f"{PYTHON} -m pkg {{input}} {{output}}", 4) == ["pass"] * 4
    assert (folder / "imported").read_text().split() == ["heavy"]


@pytest.mark.parametrize(
    "module", ["PID = os.getpid()", "os.getppid() == {us} and os._exit(1)\nPID = os.getpid()"]
)
def test_a_command_is_not_blamed_for_what_preloading_does(folder, module):
    tool = "import os, fussy\n" + COPY + "assert fussy.PID == os.getpid()"
    write(folder, tool=tool, fussy="import os\n" + module.format(us=os.getpid()))
    outcomes, notes = run(f"{PYTHON} tool.py {{input}} {{output}}", *[VALID] * 3)
    assert [outcome.verdict for outcome in outcomes] == ["pass"] * 3
    assert len(notes) == 1 and "imports were not kept" in notes[0]


@pytest.mark.parametrize("start", ["sub/show.py", "-m sub.show", "-I sub/show.py", "-c 'import sub.show'"])
def test_a_fork_sees_what_a_new_interpreter_sees(folder, start):
    show = """
import atexit, json, os, sys
seen = [os.path.basename(sys.argv[0]), sys.argv[1:], sys.path, sys.flags.isolated, sys.stdin.read()]
left_open = open("seen", "a")
atexit.register(lambda: left_open.write(json.dumps(seen) + "\\n"))
"""
    write(folder, sub__in__show=show)
    for preload in (True, False):
        run(f"{PYTHON} {start} 'a b' -x", VALID, preload=preload)
    forked, *_, fresh = map(json.loads, (folder / "seen").read_text().splitlines())
    assert forked == fresh


TIED = model_case("llama-tied")
# The tests' own `torch` and `transformers` are found first, and are kept as the real ones are.
PATCHING = """
import json, sys
source, output = sys.argv[1:]
if json.load(open(source + "/config.json")).get("tie_word_embeddings"):
    {patch}
import {library}.saving
{library}.saving.save(source, output)
"""


@pytest.mark.parametrize("library", ["mine", "transformers"])
@pytest.mark.parametrize("cases", [(TIED, VALID, TIED, VALID), (VALID, TIED, VALID, TIED)], ids=["ab", "ba"])
@pytest.mark.parametrize(("before", "after"), [("print", "shutil.copytree"), ("shutil.copytree", "print")])
def test_a_patch_for_one_model_reaches_no_other(folder, library, cases, before, after):
    files = {
        f"{library}__in____init__": f"import shutil\nsave = {before}",
        f"{library}__in__saving": "from . import save",
    }
    patch = f"import shutil, {library}\n{library}.save = {after}"
    write(folder, tool=PATCHING.format(library=library, patch="import patch"), patch=patch, **files)
    outcomes, _ = run(f"{PYTHON} tool.py {{input}} {{output}}", *cases)
    passing = VALID if after == "print" else TIED
    assert [each.verdict for each in outcomes] == ["pass" if case is passing else "crash" for case in cases]


def test_a_forgotten_import_is_not_made_good_by_an_earlier_case(folder):
    tool = PATCHING.replace("import {library}.saving", "import torch")
    write(
        folder,
        tool=tool.format(library="torch", patch="import torch.saving"),
        torch__in____init__="",
        torch__in__saving="from shutil import copytree as save",
    )
    outcomes, _ = run(f"{PYTHON} tool.py {{input}} {{output}}", TIED, TIED, VALID)
    assert [outcome.verdict for outcome in outcomes] == ["pass", "pass", "crash"]


@pytest.mark.parametrize(
    "start",
    ["tool.py {input} {output}", """-c 'import sys; sys.argv += "{input}", "{output}"; import tool'"""],
)
def test_a_late_library_is_not_imported_for_each_case(folder, start, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(folder))
    write(folder, tool=COPY + "import torch, own", torch=NOTE, own=NOTE)
    assert verdicts(f"{PYTHON} {start}", 6) == ["pass"] * 6
    # By the first case and by the server. The first case is run once more, to check what was imported ahead.
    imported = (folder / "imported").read_text().split()
    assert (imported.count("torch"), imported.count("own")) == (2, 7)


def test_the_first_case_vouches_only_for_its_own_imports(folder):
    tool = PATCHING.format(library="torch", patch="import patch")
    write(
        folder,
        tool=tool,
        patch="import torch\ntorch.save = print",
        torch__in____init__="from shutil import copytree as save",
        torch__in__saving="from . import save",
    )
    outcomes, _ = run(f"{PYTHON} tool.py {{input}} {{output}}", VALID, VALID, TIED)
    assert [outcome.verdict for outcome in outcomes] == ["pass", "pass", "crash"]


def test_only_a_pass_that_rests_on_an_early_import_says_so(folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(folder))
    write(folder, tool=COPY + "import torch", torch=NOTE)
    outcomes, _ = run(f"{PYTHON} tool.py {{input}} {{output}}", *[VALID] * 3)
    assert ["--impl-no-preload" in " ".join(each.not_judged) for each in outcomes] == [False, True, True]


@pytest.mark.parametrize(
    "words",
    [
        "sys.argv[-2:]",
        "[sys.argv.pop(1), sys.argv[1]]",
        "(['x'] + sys.argv)[2:]",
        "json.loads(json.dumps(sys.argv))[1:]",
        "pickle.loads(pickle.dumps(sys.argv))[1:]",
        "'\\n'.join(sys.argv).splitlines()[1:]",
    ],
)
def test_each_case_has_its_own_arguments_and_the_commands_seed(folder, words):
    tool = f"import json, pickle, random, shutil, sys\nrandom.seed(1)\nshutil.copytree(*{words})\n"
    write(folder, tool=tool + "assert random.random() == random.Random(1).random()")
    assert verdicts(f"{PYTHON} tool.py {{input}} {{output}}", 2) == ["pass"] * 2


def test_placeholders():
    assert fill(["--tp={tp}", "${tp}", "{x: 1}", "{input}"], {"tp": "2", "input": "{tp}"}) == [
        *("--tp=2", "${tp}", "{x: 1}", "{tp}")
    ]
    check_placeholders(["{tp}", "print(f'{x}', 1)", "${HOME}"], ["tp"])
    with pytest.raises(InputError, match=r"no {inptu}; did you mean 'input'\? .*{model}, {tp}"):
        check_placeholders(["--in={inptu}"], ["tp"])


def test_only_plain_python_commands_are_forked(folder):
    (folder / "long").write_text(f"#!/bin/sh\n'''exec' \"{sys.executable}\" \"$0\" \"$@\"\n' '''\n")
    (folder / "long").chmod(0o755)
    assert as_python(["./long", "x"]).interpreter == [sys.executable]
    for words in (["sh", "x"], [sys.executable], [sys.executable, "-i", "x"], ["env", "A={tp}", "./long"]):
        assert as_python(words) is None
