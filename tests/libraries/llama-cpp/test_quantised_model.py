"""SmolLM2-135M as a GGUF file that real llama.cpp runs and quantises, against its original."""

import json
import shutil
import subprocess

import gguf
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from shardcheck.impls.llama_cpp.finding import find_llama_cpp
from tests.checkpoints.models.ggufs import write_gguf
from tests.helpers import cli
from tests.hub_models import smollm2

pytestmark = pytest.mark.usefixtures("set_up")
PROMPT = "The three primary colours, in the order of the rainbow, are"


def llama_cpp(program, *arguments):
    command = [find_llama_cpp().prefix / "bin" / program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


@pytest.fixture(scope="module")
def original():
    return smollm2()


@pytest.fixture(scope="module")
def converted(original, tmp_path_factory):
    def add_tokenizer(writer):
        tokenizer = json.loads((original / "tokenizer.json").read_text())
        numbers, added = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(sorted(numbers, key=numbers.get))
        kinds = gguf.TokenType
        writer.add_token_types([kinds.CONTROL if n in added else kinds.NORMAL for n in range(len(numbers))])
        gguf.SpecialVocab(original, load_merges=True).add_to_gguf(writer)

    folder = tmp_path_factory.mktemp("gguf")
    yield write_gguf(original, folder / "bf16.gguf", "BF16", extend=add_tokenizer)
    shutil.rmtree(folder)


def quantised(converted, kind):
    llama_cpp("llama-quantize", converted, path := converted.with_name(f"{kind}.gguf"), kind, 2)
    return path


def diff(*sides):
    done = cli("diff", *sides, "--as-model", "--json", timeout=600)
    assert done.returncode < 2, done.stderr
    return json.loads(done.stdout)


def test_the_file_that_llama_cpp_runs_as_transformers_does_is_equal(original, converted):
    tokenizer = AutoTokenizer.from_pretrained(original)
    model = AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)
    tokens = model.generate(**tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=8, do_sample=False)
    options = ("-n", 8, "--temp", 0, "-no-cnv", "-t", 1, "-c", 64, "--no-warmup")
    assert (
        llama_cpp("llama-completion", "-m", converted, "-p", PROMPT, *options).strip()
        == tokenizer.decode(tokens[0]).strip()
    )
    result = diff(original, converted)
    assert (result["equal"], result["by_values"], result["identical"]) == (True, {}, 211)


def test_q8_0_is_accepted_and_is_not_once_two_layers_are_swapped(original, converted):
    result = diff(original, path := quantised(converted, "Q8_0"))
    assert result["equal"]
    assert [entry["bound"] for entry in result["by_values"].values()] == ["Q8_0"] * 211
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(path, "r+").tensors}
    for name in (name for name in tensors if name.startswith("blk.3.")):
        a, b = tensors[name], tensors[name.replace("blk.3.", "blk.4.")]
        a[...], b[...] = b.copy(), a.copy()
    a.flush()
    result = diff(original, path)
    causes = {name: entry.get("cause") for name, entry in result["by_values"].items() if entry["beyond"]}
    assert (result["equal"], len(causes), len(result["different"])) == (False, 14, 4)
    assert (
        causes["model.layers.3.self_attn.q_proj.weight"]
        == "B's is A's model.layers.4.self_attn.q_proj.weight"
    )


def test_the_engine_accepts_q4_k_m_but_not_with_a_wrong_rope_base(original, converted):
    command = "diff", original, (path := quantised(converted, "Q4_K_M")), "--engine", "llama-cpp"
    assert cli(*command, timeout=600).returncode == 0
    (base := gguf.GGUFReader(path, "r+").fields["llama.rope.freq_base"].parts[-1])[0] = 1e4
    base.flush()
    assert cli(*command, timeout=600).returncode == 1


def test_k_quants_are_accepted(original, converted):
    result = diff(original, quantised(converted, "Q4_K_M"))
    assert result["equal"]
    assert {"Q4_K", "Q6_K"} <= {entry["bound"] for entry in result["by_values"].values()}
