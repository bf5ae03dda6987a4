"""Published models, fetched file by file, since some mirrors of the hub cannot list a repository."""

from pathlib import Path

from huggingface_hub import hf_hub_download


def hub_model(repository, *more):
    files = ("config.json", "model.safetensors", *more)
    (folder,) = {Path(hf_hub_download(repository, name)).parent for name in files}
    return folder


def smollm2():
    more = ("generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
    return hub_model("HuggingFaceTB/SmolLM2-135M-Instruct", *more, "merges.txt")
