"""Each feature of the suite through each way of running it: python -m tests.benchmarks.suite_features [WORD]

It needs transformers. The converter is the reference, or a copy where the target is not one of our forms, so
that nearly all of the time is the suite's. With WORD, only the features that have it in their name are timed.
"""

import shlex
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.checkpoint_jobs import CHECKOUT
from tests.benchmarks.harness import medians, script, suite

PLUGIN = CHECKOUT / "examples/acme_form.py"
COPIER = """
import shutil
class Converter:
    def convert_model(self, request):
        return shutil.copytree(request.checkpoint, request.output / "copy")
"""
REFERENCE = """
from shardcheck.reference.models.converting import convert_model
class Converter:
    convert_model = staticmethod(convert_model)
"""


def features(mappings):
    """The arguments of `check` for each."""
    one, engine, learning = {"model": "llama-tied"}, {"engine": "transformers"}, {"write_mapping": mappings}
    return {
        "An engine, one model": engine | one,
        "An engine, every built-in model": engine,
        "Learning a mapping, one model": learning | one,
        "Learning a mapping, every built-in model": learning,
        "Holding every built-in model to its mapping": {"mapping": mappings},
        "A model type, to Megatron": {"writes": "megatron-dist", "model": "mistral"},
        "A quantiser": {"writes": "hf:quant=fp8-block"},
        "From ZeRO 3 beneath TP and EP": {"reads": "zero3-parallel", "writes": "hf"},
        "From Megatron-Bridge's files": {"reads": "megatron-dist:layout=bridge", "writes": "hf"},
        "To GGUF": {"writes": "gguf"},
        "To a plug-in's form": {"writes": "acme"},
    }


def ways(folder, arguments):
    file, arguments = (
        folder / ("reference.py" if "writes" in arguments else "copier.py"),
        {"reads": "hf"} | arguments,
    )
    options = [f"--impl-{key.replace('_', '-')}={value}" for key, value in arguments.items()]
    # `check` runs only the valid cases.
    options += [] if "engine" in arguments else ["--impl-grade=values"]
    options += ["--impl-writes=any"] if {"mapping", "write_mapping"} & arguments.keys() else []
    plugins = [str(PLUGIN)] if arguments.get("writes") == "acme" else []
    options += [f"--impl-plugin={each}" for each in plugins]
    server = [sys.executable, "-m", "shardcheck", *(f"--plugin={each}" for each in plugins), "serve"]
    code = [Path(each).read_text() for each in (*plugins, file)]
    code += ["import shardcheck", f"shardcheck.check(Converter().convert_model, **{arguments!r})"]
    return {
        "pytest": partial(suite, f"{file}:Converter", *options),
        "protocol": partial(suite, "cmd:" + shlex.join([*server, f"{file}:Converter"]), *options),
        "check": partial(script, "\n".join(code)),
    }


def main():
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "copier.py").write_text(COPIER)
        (Path(name) / "reference.py").write_text(REFERENCE)
        jobs = {
            (feature, way): job
            for feature, arguments in features(f"{name}/mappings").items()
            if "".join(sys.argv[1:]) in feature
            for way, job in ways(Path(name), arguments).items()
        }
        for (feature, way), (seconds, ratio, count) in medians(jobs, repeats=1).items():
            print(
                f"{feature:46}{way:10}{seconds:5.1f} s, {ratio:5.2f} times that",
                *[count, "cases"] * bool(count),
            )


if __name__ == "__main__":
    main()
