"""`diff` calls a folder that was edited at random equal exactly when transformers loads the same from it."""

import codecs
import contextlib
import json
import os
import random
import shutil

import pytest
import torch
import transformers

from shardcheck.authoring.models.side_files import side_files
from tests.checkpoints.conftest import run as run
from tests.libraries.transformers.folder_edits import EDITS

# More seeds search further.
SEEDS = int(os.environ.get("SHARDCHECK_SEEDS", "150"))
TEXT = "a b Abc <s> ba aa ab, Z é </s>"
# They bear on no output.
COSMETIC = ("_name_or_path", "transformers_version", "use_cache", "_from_model_config")
COSMETIC += ("output_attentions", "output_hidden_states")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """One with a head of its own and one tied, each with what transformers loads from it."""
    found = []
    for is_tied in (False, True):
        torch.manual_seed(0)
        folder = tmp_path_factory.mktemp("original")
        sizes = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2, "num_hidden_layers": 1}
        config = transformers.LlamaConfig(vocab_size=64, tie_word_embeddings=is_tied, **sizes)
        for name, data in side_files(config.to_dict()).items():
            (folder / name).write_bytes(data)
        (folder / "tokenizer.model").unlink()
        transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
        transformers.LlamaForCausalLM(config).save_pretrained(folder)
        found.append((folder, loaded(folder)))
    return found


def loaded(folder):
    """None if transformers fails, or leaves a weight at random values."""
    try:
        model, info = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    except Exception:
        return None
    generation = model.generation_config.to_dict()
    unset = {
        k: v
        for k, v in model.generation_config._get_default_generation_params().items()
        if generation[k] is None
    }
    stops = generation["eos_token_id"]
    generation |= unset | {"eos_token_id": stops if isinstance(stops, list) else [stops]}
    ids = tokenizer(TEXT)["input_ids"]
    return {
        "missing": sorted(info["missing_keys"]),
        "weights": {name: (each.dtype, each.tolist()) for name, each in model.state_dict().items()},
        "config": {key: value for key, value in model.config.to_dict().items() if key not in COSMETIC},
        "generation": {key: value for key, value in generation.items() if key not in COSMETIC},
        "text": (ids, tokenizer.decode(ids), tokenizer.get_vocab(), tokenizer.special_tokens_map),
        "limits": (tokenizer.model_max_length, tokenizer.padding_side),
        "template": tokenizer.chat_template,
    }


def edit(folder, seed):
    """Says what it did. An edit may find that an earlier one has taken its file."""
    chance, done = random.Random(seed), []
    for change in chance.choices(EDITS, k=chance.choice([1, 1, 2, 3])):
        with contextlib.suppress(OSError, ValueError):
            done.append((change.__name__, change(folder, chance)))
    return done


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_verdict_is_transformers_own(seed, originals, run, tmp_path):
    original, wanted = originals[seed % 2]
    done = edit(folder := shutil.copytree(original, tmp_path / "edited"), seed)
    found = loaded(folder)
    unlike = [key for key in wanted if found[key] != wanted[key]] if found else ["it does not load"]
    if (folder / "ema.pt").exists():
        unlike.append("further weights")
    # transformers passes over one that it cannot read, and the config may happen to say the same.
    if any(path.read_bytes().startswith(codecs.BOM_UTF8) for path in folder.glob("generation_config.json")):
        unlike.append("a generation config that is not read")
    has_copies = sum(map(bool, map(list, map(folder.glob, ["pytorch_model.bin", "*.safetensors"])))) > 1
    for options in ([], ["--as-model"]):
        result = run("diff", original, folder, *options)
        story = json.dumps([done, unlike, options], default=str) + f"\n{result.out}{result.err}"
        # A plain diff takes a second copy for further weights.
        if unlike or options or not has_copies:
            assert (result.status == 0) == (not unlike), story
