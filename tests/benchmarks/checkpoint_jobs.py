"""The jobs that the checkpoint benchmarks measure, each in a process of its own."""

import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
COMMAND = sys.executable, "-m", "shardcheck"
SOURCE_RANKS, TARGET_RANKS = 8, 3
RELEASE_TYPES = ("Q4_0", "Q8_0")
LAYOUT = f"""
mesh = {{ tp = {TARGET_RANKS} }}
shard = [{{ match = "*.rows", dims = {{ tp = 0 }} }}, {{ match = "*.columns", dims = {{ tp = 1 }} }}]
"""


def measure(job, *arguments, output=None, ranks=1, warm_up=()):
    """Seconds, CPU seconds and peak MiB above the import of torch. Removes `output` afterwards.

    The process first does the job, untimed, with the arguments `warm_up`, which ends its lazy imports.
    """
    launch = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command = [sys.executable, *(launch if ranks > 1 else []), __file__, job.__name__, *map(str, arguments)]
    # No job is to pay for writing back the one before.
    os.sync()
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT), "GLOO_SOCKET_IFNAME": "lo"}
    # As the command sets it, which is too late in a process that has imported NumPy.
    environment.setdefault("OPENBLAS_NUM_THREADS", "1")
    environment["WARM_UP"] = json.dumps(list(map(str, warm_up)))
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    if output:
        shutil.rmtree(output)
    results = [json.loads(found) for found in re.findall(r"\{.*?\}", done.stdout)]
    return {key: (max if key == "seconds" else sum)(each[key] for each in results) for key in results[0]}


def whole_process(*command, status=0):
    """Seconds, CPU seconds and peak MiB of a command, from its start to its exit."""
    # A child's peak starts at its parent's, so a small process starts it.
    return json.loads(
        subprocess.check_output([sys.executable, "-c", _TIMER, str(status), *map(str, command)])
    )


_TIMER = """
import json, os, resource, subprocess, sys, time
# As after a plain `pip install`, compiled modules are kept.
os.environ["PYTHONDONTWRITEBYTECODE"], start = "", time.perf_counter()
assert subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL).returncode == int(sys.argv[1]), sys.argv
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps({"seconds": seconds, "cpu": used.ru_utime + used.ru_stime, "mib": used.ru_maxrss / 1024}))
"""


def costs(result):
    return f"{result['seconds']:6.2f} s {result['cpu']:6.2f} s CPU {result['mib']:6.0f} MiB"


def medians(results):
    return {key: statistics.median(each[key] for each in results) for key in results[0]}


def names(count):
    """Each tensor, and the dimension that is cut."""
    return {f"layers.{i}.{('columns', 'rows')[i % 2]}": 1 - i % 2 for i in range(int(count))}


def make_source(folder, kind, count, side, ranks=SOURCE_RANKS):
    """Square bfloat16 tensors of random bits, written by stock DCP's planner and writer."""
    import numpy as np
    import torch
    import torch.distributed.checkpoint as dcp

    from tests.checkpoints.samples import Shard, save_ranks

    side, ranks = int(side), int(ranks)
    size, cut = side * side // ranks, side // ranks
    pool = np.random.default_rng(0).integers(0, 2**14, size + int(count) * ranks, np.int16)
    states = [{} for _ in range(ranks)]
    for number, (name, dim) in enumerate(names(count).items()):
        for rank, state in enumerate(states):
            local = torch.from_numpy(pool[number * ranks + rank :][:size]).view(torch.bfloat16)
            shape, offset = ((cut, side), (rank * cut, 0)) if dim == 0 else ((side, cut), (0, rank * cut))
            state[name] = Shard(local.view(shape), offset, (side, side))
    writers = {
        "dcp": lambda: dcp.FileSystemWriter(folder, sync_files=False),
        "shards": lambda: dcp.HuggingFaceStorageWriter(folder, save_distributed=True),
    }
    return lambda: save_ranks(states, writers[kind])


def make_megatron(folder, config, form):
    """A model of random bits in the chunks of Megatron's torch_dist, written by stock DCP."""
    import numpy as np
    import torch
    from torch.distributed.checkpoint import FileSystemWriter

    from shardcheck.forms.form import Form
    from shardcheck.models.catalogue import describe
    from tests.checkpoints.samples import Shard, save_ranks

    holding = Form.parse(form).hold(describe(json.loads(Path(config).read_text())))
    # A state has one chunk of a key, so there are as many files as a key has chunks.
    states, most = {}, max(box.size for boxes in holding.boxes.values() for _, box in boxes)
    pool = torch.from_numpy(np.random.default_rng(0).integers(0, 2**14, most + 2**16, np.int16))
    for number, (key, boxes) in enumerate(holding.boxes.items()):
        for index, (_, box) in enumerate(boxes):
            local = pool[(number * 997 + index) % 2**16 :][: box.size].view(torch.bfloat16).view(box.extent)
            states.setdefault(index, {})[key] = Shard(local, box.offset, holding.whole[key].shape)
    return lambda: save_ranks(list(states.values()), lambda: FileSystemWriter(folder, sync_files=False))


def cp(source, destination):
    return lambda: subprocess.run(["cp", "-r", "--reflink=never", source, destination], check=True)


def sha256_alone(destination, count, side):
    """As many bytes, from memory and on every core: the floor for a job that writes a sha256 of each."""
    Path(destination).mkdir()
    tensor = os.urandom(2 * int(side) ** 2)

    def work():
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(hashlib.sha256, [tensor] * int(count)))

    return work


def make_variants(root, count, side):
    """One model in three formats, a copy of it, and three models in which every tensor differs from it."""
    import torch
    from safetensors.torch import save_file

    root, side = Path(root), int(side)
    pool = torch.randn(side * side + int(count), generator=torch.Generator().manual_seed(0)) * 0.02
    changes = {
        "plain": lambda tensor: tensor,
        "copy": lambda tensor: tensor,
        "noisy": lambda tensor: tensor + 0.05 * tensor.flip(0),
        "scaled": lambda tensor: tensor.bfloat16() * 1.7,
        "swapped": lambda tensor: tensor.roll(side // 2, 0),
    }

    def work():
        for variant, change in changes.items():
            (root / variant).mkdir()
            tensors = {
                name: change(pool[number:][: side * side].view(side, side)).bfloat16()
                for number, name in enumerate(names(count))
            }
            save_file(tensors, root / variant / "model.safetensors")
        for name, to, ranks in (("dcp", "dcp", SOURCE_RANKS), ("ours", "shardcheck", TARGET_RANKS)):
            (root / "layout.toml").write_text(LAYOUT.replace(f"tp = {TARGET_RANKS}", f"tp = {ranks}"))
            options = ("--to", to, "--layout", f"{root}/layout.toml", "--no-sync")
            shardcheck("reshard", f"{root}/plain", f"{root}/{name}", *options)()

    return work


def cmp(first, second):
    return lambda: subprocess.run(["cmp", first, second], check=True)


def diff(status, *arguments):
    return shardcheck("diff", *arguments, status=int(status))


def shardcheck(*arguments, status=0):
    import shardcheck.commands.reshard  # noqa: F401
    from shardcheck.cli import build_app

    app = build_app()

    def work():
        with contextlib.redirect_stdout(io.StringIO()):
            assert (app(list(arguments), standalone_mode=False) or 0) == status

    return work


# What a job counted, for its result.
COUNTS = {}


def diff_and_its_plan(*arguments):
    """A whole diff. `planned` is the seconds until it starts to compare values."""
    from shardcheck.commands.diff import comparison

    run, compare_values, times = diff(0, *arguments), comparison.measure, []

    def noted(*arguments):
        times.append(time.perf_counter())
        return compare_values(*arguments)

    def work():
        start = time.perf_counter()
        run()
        COUNTS["planned"] = times[0] - start

    comparison.measure = noted
    return work


def s3_digest(url):
    """It counts what is fetched."""
    from shardcheck.checkpoints.storage.remote import _Store

    fetch, lengths, run = _Store._fetch, [], shardcheck("digest", url)
    _Store._fetch = lambda store, path, start, stop: (
        lengths.append(stop - start) or fetch(store, path, start, stop)
    )

    def work():
        run()
        COUNTS.update(fetched=sum(lengths), requests=len(lengths))

    return work


def stock_dcp(source, destination, count, side):
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed import tensor

    if not dist.is_initialized():
        dist.init_process_group("gloo")
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    state = {
        name: tensor.empty(
            int(side), int(side), dtype=torch.bfloat16, device_mesh=mesh, placements=[tensor.Shard(dim)]
        )
        for name, dim in names(count).items()
    }
    dist.barrier()

    def work():
        dcp.load(state, checkpoint_id=source)
        dcp.save(state, storage_writer=dcp.FileSystemWriter(destination, sync_files=False))

    return work


def consolidate(source, destination, count):
    from torch.distributed.checkpoint._consolidate_hf_safetensors import consolidate_safetensors_files

    Path(destination).mkdir()
    return lambda: consolidate_safetensors_files(source, destination, dict.fromkeys(names(count), 1))


def make_release(root, layers, width):
    """A base whose layers are all alike, its GGUF files, a LoRA, and their merge."""
    import copy
    from unittest import mock

    import gguf
    import peft
    import torch
    import transformers

    from tests.checkpoints.models.editing import edit_config
    from tests.checkpoints.models.ggufs import write_gguf

    root, width, made, quantize = Path(root), int(width), {}, gguf.quantize
    sizes = {"hidden_size": width, "intermediate_size": 17 * width // 4, "vocab_size": 2048}
    config = transformers.LlamaConfig(
        num_hidden_layers=1, num_attention_heads=4, num_key_value_heads=4, **sizes
    )
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16)
    model.model.layers.extend([copy.deepcopy(model.model.layers[0]) for _ in range(int(layers) - 1)])
    config.num_hidden_layers = int(layers)
    model.save_pretrained(root / "base")
    lora = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
    (adapted := peft.get_peft_model(model, lora)).save_pretrained(root / "adapter")
    adapted.merge_and_unload().save_pretrained(root / "merged")

    def once(values, kind):
        if (key := (kind, values.shape, values.ravel()[:64].tobytes())) not in made:
            made[key] = quantize(values, kind)
        return made[key]

    with mock.patch("gguf.quantize", once):
        for kind in RELEASE_TYPES:
            write_gguf(edit_config(root / "base", rope_theta=1e4), root / f"{kind}.gguf", kind)
    return lambda: None


def gguf_script(base, file):
    import gguf
    import torch
    from safetensors import safe_open

    def work():
        tensors = {each.name: each for each in gguf.GGUFReader(file).tensors}
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 256)
        with safe_open(f"{base}/model.safetensors", "pt") as original:
            for name in original.keys():  # noqa: SIM118
                a, stored = original.get_tensor(name).float(), tensors[names.get_name(name, (".weight",))]
                if "q_proj" in name or "k_proj" in name:
                    a = a.reshape(4, 2, -1, a.shape[1]).swapaxes(1, 2).reshape(a.shape)
                b = torch.from_numpy(gguf.dequantize(stored.data, stored.tensor_type))
                assert (a - b).norm() < 0.15 * a.norm()

    return work


def peft_script(base, merged, adapter):
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    def work():
        ours = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
        ours, theirs = ours.merge_and_unload().state_dict(), AutoModelForCausalLM.from_pretrained(merged)
        assert all(torch.allclose(ours[name], each, rtol=2**-7) for name, each in theirs.state_dict().items())

    return work


def resident_mib(field):
    """The kernel counts mapped pages in both VmRSS and its peak, VmHWM."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


if __name__ == "__main__":
    import torch

    baseline = resident_mib("VmRSS")
    prepare = globals()[sys.argv[1]]
    if warm_up := json.loads(os.environ["WARM_UP"]):
        prepare(*warm_up)()
    work = prepare(*sys.argv[2:])
    start, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    seconds, cpu = time.perf_counter() - start, sum(os.times()[:4]) - cpu
    print(
        json.dumps({"seconds": seconds, "cpu": cpu, "mib": resident_mib("VmHWM") - baseline, **COUNTS}),
        flush=True,
    )
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        # With a device mesh alive, gloo's threads sometimes abort an ordinary exit.
        os._exit(0)
