"""Each feature of the commands on a small and a large model: python -m tests.benchmarks.checkpoint_features

It needs transformers and PEFT. The large models are SmolLM2-360M and GPT-2, which is not built in. The small
ones have their configs and tokenizers, but two narrow layers. Every job is a whole process with a warm cache,
and is held against a script that loads both sides with transformers and compares them.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import peft
import torch
import torch.distributed.checkpoint as dcp
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

from shardcheck.contract.plugins import add_plugins
from shardcheck.fixtures.saving import Saved, fixture_of
from shardcheck.forms.conversion import conversion_of
from shardcheck.forms.form import Form
from shardcheck.tensors.arrays import to_numpy
from shardcheck.tensors.evaluation import Evaluator
from tests.benchmarks import checkpoint_jobs as jobs
from tests.checkpoints.models.editing import edit_config, edit_weights
from tests.checkpoints.models.ggufs import write_gguf

LLAMA, OTHER = "HuggingFaceTB/SmolLM2-360M", "openai-community/gpt2"
SMALL = {
    LLAMA: {"num_hidden_layers": 2, "hidden_size": 480, "intermediate_size": 320, "head_dim": 32},
    OTHER: {"n_layer": 2, "n_embd": 96},
}
PLUGIN = jobs.CHECKOUT / "examples/acme_form.py"
FORMS = {
    "zero2": "zero2-parallel:world=10,tp=5",
    "zero3": "zero3-parallel:world=10,tp=5",
    "state": "megatron-dist:tp=5,pp=2,layout=common-state",
    "bridge": "megatron-dist:tp=5,pp=2,layout=bridge",
    "acme": "acme:tp=5",
}
SCRIPT = """
import sys, torch
from transformers import AutoModelForCausalLM
a, b = (AutoModelForCausalLM.from_pretrained(path).state_dict() for path in sys.argv[1:])
assert all(torch.equal(a[name], b[name]) for name in a)
"""
# The arguments of `shardcheck`, in the folder that `save` fills.
JOBS = {
    "A re-saved tokenizer and config": "diff published llama --as-model",
    "An architecture that is not built in, from DCP": "diff other-dcp other --as-model",
    "Its export": "reshard other-dcp out --to hf --as-model --config other --no-sync",
    "Its capture": "capture other-dcp --out out --as-model --config other",
    "A plug-in's form": f"--plugin {PLUGIN} diff acme weights --as-model",
    "ZeRO 2 beneath TP": "diff zero2 weights --as-model",
    "ZeRO 3 beneath TP": "diff zero3 weights --as-model",
    "A save of megatron-core 0.21": "diff state weights --as-model",
    "A save of Megatron-Bridge": "diff bridge weights --as-model",
    "A GGUF file in bfloat16": "diff weights BF16.gguf --as-model",
    "An .npz file": "diff other/model.safetensors other.npz",
    "Pairing renamed tensors": "diff weights/model.safetensors renamed.safetensors",
    "--cast": "diff weights half --cast float16",
    "A folder in int8": "diff weights int8 --as-model",
    "--base, against Q8_0": "diff tuned Q8_0.gguf --base weights",
    "--adapter, against Q8_0": "diff weights Q8_0.gguf --adapter lora",
    "--engine transformers": "diff llama published --engine transformers",
}
UNEQUAL = {"Pairing renamed tensors"}


def loaded(name, is_small, **options):
    if not is_small:
        return transformers.AutoModelForCausalLM.from_pretrained(name, **options)
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(name, **SMALL[name])
    return transformers.AutoModelForCausalLM.from_config(config, **options)


def save_as(form, config, tensors, folder):
    forms = {"source_form": Form.parse(form), "target_form": Form.parse("hf")}
    request = {key: {"name": each.name, "settings": each.settings} for key, each in forms.items()}
    side = conversion_of({"model_name": "a", "base_config": config, **request}).source
    evaluate = Evaluator({name: to_numpy(tensor) for name, tensor in tensors.items()})
    ranks, whole = [*map(evaluate.all, side.holding.ranks)], evaluate.all(side.holding.whole or {})
    for name, data in fixture_of(side).write(Saved(side, ranks, whole, {})).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def to_int8(tensors):
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        scales = tensors[name].float().abs().amax(1) / 127
        tensors |= {name: (tensors[name] / scales[:, None]).round().to(torch.int8), f"{name}_scale": scales}


def save_llama(root, is_small):
    (model := loaded(LLAMA, is_small, dtype="bfloat16")).save_pretrained(weights := root / "weights")
    tensors = load_file(weights / "model.safetensors")
    for name in ("llama", "published", "int8"):
        shutil.copytree(weights, root / name)
    transformers.AutoTokenizer.from_pretrained(LLAMA).save_pretrained(root / "llama")
    words = ["tokenizer*", "special_tokens_map.json", "vocab.json", "merges.txt"]
    published = Path(snapshot_download(LLAMA, allow_patterns=words))
    for file in (file for word in words for file in published.glob(word)):
        shutil.copy(file, root / "published")
    said = {"quant_method": "modelopt", "quant_algo": "W8A8_SQ_PER_CHANNEL", "ignore": ["lm_head"]}
    edit_config(edit_weights(root / "int8", to_int8), quantization_config=said)
    save_file({f"t{n}": each for n, each in enumerate(tensors.values())}, root / "renamed.safetensors")
    for name, form in FORMS.items():
        save_as(form, model.config.to_dict(), tensors, root / name)
    lora = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False, lora_alpha=1)
    (adapted := peft.get_peft_model(model, lora)).save_pretrained(root / "lora")
    adapted.merge_and_unload().save_pretrained(root / "tuned")
    for folder, kind in (("weights", "BF16"), ("tuned", "Q8_0")):
        theta = model.config.rope_parameters["rope_theta"]
        write_gguf(edit_config(root / folder, rope_theta=theta), root / f"{kind}.gguf", kind)
    loaded(weights, False, dtype="float16").save_pretrained(root / "half")
    edit_config(root / "half", rope_theta=theta)


def save(root, is_small):
    save_llama(root, is_small)
    (model := loaded(OTHER, is_small)).save_pretrained(root / "other")
    dcp.save(model.state_dict(), checkpoint_id=root / "other-dcp", no_dist=True)
    np.savez(root / "other.npz", **load_file(root / "other/model.safetensors"))
    os.sync()


def timed(root, names, repeats):
    os.chdir(root)
    commands = {
        "import torch": [sys.executable, "-c", "import torch"],
        "cmp": ["cmp", "llama/model.safetensors", "published/model.safetensors"],
        "The script": [sys.executable, "-c", SCRIPT, "llama", "published"],
        **{name: [*jobs.COMMAND, *JOBS[name].split()] for name in names},
    }

    def once(name):
        shutil.rmtree("out", ignore_errors=True)
        return jobs.whole_process(*commands[name], status=int(name in UNEQUAL))

    rounds = [{name: once(name) for name in commands} for _ in range(repeats)]
    return {name: jobs.medians([each[name] for each in rounds]) for name in commands}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="a part of the jobs' names")
    options = parser.parse_args()
    add_plugins([str(PLUGIN)])
    for title, is_small in (("Small", True), ("Large", False)):
        with tempfile.TemporaryDirectory() as root:
            save(Path(root), is_small)
            results = timed(root, [name for name in JOBS if options.only in name], options.repeats)
            os.chdir(jobs.CHECKOUT)
        print(f"{title} models, median of {options.repeats}")
        for name, result in results.items():
            ratio = result["seconds"] / results["The script"]["seconds"]
            print(f"{name:48}{jobs.costs(result)} {ratio:6.2f} of the script's time", flush=True)


if __name__ == "__main__":
    main()
