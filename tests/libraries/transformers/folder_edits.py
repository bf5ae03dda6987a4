"""Things that happen to a model's folder. Each takes the folder and a seeded `random.Random`."""

import codecs
import json

import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.checkpoints.models.editing import edit_json, edit_weights

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
GONE = object()
SETTINGS = {
    "config.json": {
        "rms_norm_eps": [GONE, 1e-6, 1e-3],
        "hidden_act": [GONE, "silu", "gelu"],
        "rope_parameters": [GONE, {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}],
        "rope_theta": [1e4, 500.0],
        "rope_scaling": [None, {"type": "linear", "factor": 4.0}],
        "attention_bias": [GONE, False],
        "head_dim": [GONE],
        "eos_token_id": [GONE, 2, 5],
        "dtype": [GONE, "float32", "bfloat16"],
        "tie_word_embeddings": [GONE],
        "transformers_version": [GONE, "4.40.0"],
        "use_cache": [GONE, False],
        "num_beams": [1, 3],
    },
    "generation_config.json": {
        "eos_token_id": [GONE, [2], [2, 5]],
        "top_k": [50, 7],
        "do_sample": [False, True],
        "repetition_penalty": [1.0, 1.2],
        "_from_model_config": [GONE],
    },
    "tokenizer_config.json": {
        "eos_token": [GONE, "<s>", {"__type": "AddedToken", "content": "</s>", "special": True}],
        "pad_token": [GONE, "</s>"],
        "padding_side": ["right", "left"],
        "model_max_length": [GONE, 12],
        "add_bos_token": [True, False],
        "split_special_tokens": [False, True],
        "tokenizer_class": [GONE, "PreTrainedTokenizerFast", "LlamaTokenizer"],
        "chat_template": ["{{ messages[0]['content'] }}"],
    },
    "tokenizer.json": {
        "normalizer": [GONE, {"type": "Lowercase"}, {"type": "Sequence", "normalizers": []}],
        "pre_tokenizer": [None, {"type": "Whitespace"}],
        "decoder": [None],
        "truncation": [{"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}],
    },
}


def set_a_key(folder, random):
    name = random.choice([*SETTINGS, "config.json"])
    key = random.choice([*SETTINGS[name]])
    value = random.choice(SETTINGS[name][key])
    edit_json(
        folder / name, lambda table: table.pop(key, None) if value is GONE else table.update({key: value})
    )
    return name, key, "gone" if value is GONE else value


def edit_the_vocabulary(folder, random):
    def swap(model):
        model["vocab"]["a"], model["vocab"]["b"] = model["vocab"]["b"], model["vocab"]["a"]

    def respell(model):
        model["merges"] = [" ".join(pair) for pair in model["merges"]]

    def drop_a_merge(model):
        model["merges"].pop(0)

    change = random.choice([swap, respell, drop_a_merge])
    edit_json(folder / "tokenizer.json", lambda tokenizer: change(tokenizer["model"]))
    return change.__name__


def edit_the_template(folder, random):
    text = (path := folder / "chat_template.jinja").read_text()
    match way := random.choice(["into the config", "one more", "longer"]):
        case "into the config":
            edit_json(folder / "tokenizer_config.json", lambda config: config.update(chat_template=text))
            path.unlink()
        case "one more":
            (folder / "additional_chat_templates").mkdir(exist_ok=True)
            (folder / "additional_chat_templates/tools.jinja").write_text(text)
        case "longer":
            path.write_text(text + "!")
    return way


def add_a_special_tokens_map(folder, random):
    token = random.choice(["</s>", "<s>"])
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": token}))
    return token


def remove_a_file(folder, random):
    (path := random.choice(sorted(path for path in folder.iterdir() if path.is_file()))).unlink()
    return path.name


def save_a_file_again(folder, random):
    path = random.choice(sorted(folder.glob("*.json")))
    text = json.dumps(json.loads(path.read_text()), sort_keys=True, indent=1).replace("\n", "\r\n")
    path.write_bytes((mark := random.choice([b"", b"", codecs.BOM_UTF8])) + text.encode())
    return path.name, mark


def shard(folder, random):
    tensors, names = load_file(folder / WEIGHTS), [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    index = {"metadata": {}, "weight_map": {key: names[n % 2] for n, key in enumerate(tensors)}}
    for name in names:
        save_file({k: t for k, t in tensors.items() if index["weight_map"][k] == name}, folder / name)
    (folder / WEIGHTS).unlink()
    fault = random.choice([None, None, "lost", "no metadata", "outside"])
    if fault == "no metadata":
        del index["metadata"]
    if fault == "outside":
        index["weight_map"] = {key: f"../{folder.name}/{name}" for key, name in index["weight_map"].items()}
    if fault != "lost":
        (folder / INDEX).write_text(json.dumps(index))
    return fault


def move_the_weights(folder, random):
    tensors = load_file(folder / WEIGHTS)
    name = random.choice(["pytorch_model.bin", "model.fp16.safetensors", "consolidated.safetensors"])
    (folder / WEIGHTS).unlink()
    if has_zeros := random.random() < 0.4:
        torch.save({key: 0 * tensor for key, tensor in tensors.items()}, folder / "pytorch_model.bin")
    (torch.save if name.endswith(".bin") else save_file)(tensors, folder / name)
    return name, has_zeros


def edit_the_tensors(folder, random):
    def change_one(tensors):
        tensors[random.choice(sorted(tensors))].view(-1)[-1] += 1

    def put_one_apart(tensors):
        name = random.choice(sorted(tensors))
        save_file({name: tensors.pop(name)}, folder / "more.safetensors")

    def add_inv_freq(tensors):
        tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(2)

    def add_a_head(tensors):
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"] * random.choice([1, 2])

    def widen(tensors):
        tensors["model.norm.weight"] = tensors["model.norm.weight"].double()

    change = random.choice([change_one, put_one_apart, add_inv_freq, add_a_head, widen])
    edit_weights(folder, change)
    return change.__name__


def add_a_file(folder, random):
    name = random.choice(["train_state.pt", "optimizer.pt", "ema.pt", "README.md", "adapter_config.json"])
    if name.endswith(".pt"):
        torch.save({"w": torch.ones(2)}, folder / name)
    elif name == "README.md":
        (folder / name).write_text("A model.")
    else:
        config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["o_proj"]}
        (folder / name).write_text(json.dumps(config))
        module = "base_model.model.model.layers.0.self_attn.o_proj"
        factors = {f"{module}.lora_A.weight": torch.ones(2, 8), f"{module}.lora_B.weight": torch.ones(8, 2)}
        save_file(factors, folder / "adapter_model.safetensors")
    return name


def save_the_tokenizer_again(folder, random):
    if (folder / "tokenizer.json").exists():
        transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)


EDITS = [
    *[set_a_key] * 6,
    *[edit_the_tensors, shard] * 2,
    *(edit_the_vocabulary, edit_the_template, add_a_special_tokens_map, save_the_tokenizer_again),
    *(remove_a_file, save_a_file_again, move_the_weights, add_a_file),
]
