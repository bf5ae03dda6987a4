"""A quantised `diff` and `--adapter` against scripts. Usage: python tests/benchmarks/checkpoint_release.py

The model is a random bfloat16 Llama. One script dequantises its Q4_0 or Q8_0 file with gguf-py and takes each
relative error. The other merges a LoRA of rank 16 with PEFT, which must be installed, and calls `allclose`.
The cache is warm. The targets are for whole processes; `work` is the time of another run, without its
start-up. Exits 1 if a target is missed.
"""

import argparse
import json
import math
import os
import sys
import tempfile
import time
from pathlib import Path

import checkpoint_jobs as jobs

SHARDCHECK = Path(sys.executable).with_name("shardcheck")


def contests(root, layers, width):
    """For each, the script with its arguments, and the arguments of `shardcheck`."""
    jobs.measure(jobs.make_release, root, layers, width)
    base, adapter, merged = (root / name for name in ("base", "adapter", "merged"))
    files = {kind: root / f"{kind}.gguf" for kind in jobs.RELEASE_TYPES}
    return {
        **{
            k: ((jobs.gguf_script, base, file), ("diff", base, file, "--as-model"))
            for k, file in files.items()
        },
        "--adapter": (
            (jobs.peft_script, base, merged, adapter),
            ("diff", base, merged, "--adapter", adapter),
        ),
    }


def whole_process(*command):
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    start, words = time.perf_counter(), [*map(str, command)]
    process = os.posix_spawn(words[0], words, os.environ | {"WARM_UP": json.dumps([])}, file_actions=quiet)
    _, status, usage = os.wait4(process, 0)
    if status:
        sys.exit(f"failed: {' '.join(words)}")
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "cpu": usage.ru_utime + usage.ru_stime, "mib": usage.ru_maxrss / 1024}


def timed(label, command, job, given, warm_up):
    work = jobs.measure(job, *given, warm_up=warm_up)
    whole = whole_process(*command, *given)
    figures = f"{whole['seconds']:6.2f} s {whole['cpu']:6.2f} s CPU {whole['mib']:5.0f} MiB"
    print(f"{label:18}{figures}; work: {work['seconds']:6.2f} s {work['cpu']:6.2f} s CPU", flush=True)
    return whole | {"work": work}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=2)
    parser.add_argument("--scratch", help="a folder on the disk to measure")
    options, figures = parser.parse_args(), []
    with tempfile.TemporaryDirectory(dir=options.scratch) as root:
        # A layer has 134 MiB.
        real = contests(Path(root, "real"), math.ceil(options.gib * 1024 / 134), 2048)
        tiny = contests(Path(root, "tiny"), 1, 128)
        adapter = Path(root, "real/adapter/adapter_model.safetensors").stat().st_size / 2**20
        for name, ((script, *given), arguments) in real.items():
            python = (sys.executable, jobs.__file__, script.__name__)
            theirs = timed(f"{name}, script", python, script, given, tiny[name][0][1:])
            ours = timed(f"{name}, diff", [SHARDCHECK], jobs.shardcheck, arguments, tiny[name][1])
            alone = f"{ours['work']['seconds'] / theirs['work']['seconds']:.2f} for the work alone"
            figures.append(
                (f"{name}, in times its script's time ({alone})", ours["seconds"] / theirs["seconds"], 0.5)
            )
            if name == "--adapter":
                figures.append(("  MiB above torch and the adapter", ours["work"]["mib"] - adapter, 256))
            else:
                figures.append(("  MiB of the whole process", ours["mib"], 256))
    for what, figure, target in figures:
        print(f"{what}: {figure:.2f} (target: at most {target})")
    sys.exit(any(figure > target for _, figure, target in figures))


if __name__ == "__main__":
    main()
