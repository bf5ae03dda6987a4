"""What the tests of each real converter's mappings share."""

import shutil
from pathlib import Path

from safetensors.torch import load_file, save_file

from tests.helpers import cli, run_suite
from tests.hub_models import smollm2


def learn(folder, impl, *models, options=()):
    """By the suite's own options, and then every case must pass by what was written."""
    chosen = [*(f"--impl-model={model}" for model in models), "--impl-grade=values", *options]
    learning = run_suite(f"--impl={impl}", *chosen, f"--impl-write-mapping={folder}")
    assert learning.status == 0, learning.output
    pinned = run_suite(f"--impl={impl}", *chosen, f"--impl-mapping={folder}")
    assert pinned.status == 0, pinned.output
    assert {result["verdict"] for result in pinned.results.values()} == {"pass"}
    return {file.stem: file.read_text() for file in Path(folder).iterdir()}


def prove_smollm2(convert, mappings, scratch):
    """`convert(source, folder)` gives the path of what it wrote."""
    original = smollm2()
    swapped = shutil.copytree(original, scratch / "swapped", ignore=shutil.ignore_patterns("*.safetensors"))
    tensors, others = load_file(original / "model.safetensors"), {".11.": ".12.", ".12.": ".11."}
    renamed = {
        name.replace(key, others[key]): t for name, t in tensors.items() for key in others if key in name
    }
    save_file(tensors | renamed, swapped / "model.safetensors", {"format": "pt"})
    for source, status, verdict in ((original, 0, "equal: "), (swapped, 1, "not equal: ")):
        (folder := scratch / "converted").mkdir()
        done = cli("diff", original, convert(source, folder), "--mapping", mappings)
        shutil.rmtree(folder)
        last = done.stdout.splitlines()[-1] if done.stdout else done.stderr
        assert done.returncode == status and last.startswith(verdict) and "B's settings" in last, last
    shutil.rmtree(swapped)
