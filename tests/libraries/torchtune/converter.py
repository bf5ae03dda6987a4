"""torchtune's conversions from Hugging Face, called as its FullModelHFCheckpointer calls them."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

from shardcheck import Unsupported
from shardcheck.kit.outputs import read_output

_PLAIN = ("models.convert_weights", "hf_to_tune", "head_dim")
# Its module, its function, and the key that it is given besides three sizes.
_CONVERSIONS = {
    **dict.fromkeys(("llama", "mistral", "gemma"), _PLAIN),
    "gemma2": ("models.gemma2._convert_weights", "gemma2_hf_to_tune", "head_dim"),
    "qwen2": ("models.qwen2._convert_weights", "qwen2_hf_to_tune", "tie_word_embeddings"),
    "phi3": ("models.phi3._convert_weights", "phi3_hf_to_tune", None),
}


def _alone(module):
    """Without running its packages' __init__, which import torchao, datasets and every model."""
    words = ["torchtune", *module.split(".")]
    for package in (".".join(words[:count]) for count in range(1, len(words))):
        if package not in sys.modules:
            sys.modules[package] = module_from_spec(find_spec(package))
    return import_module(".".join(words))


class Converter:
    reads, writes = "hf", "any"

    def convert_model(self, request):
        config = request.config
        if config["model_type"] not in _CONVERSIONS:
            raise Unsupported("torchtune has no such model")
        module, function, key = _CONVERSIONS[config["model_type"]]
        return getattr(_alone(module), function)(
            read_output(request.checkpoint),
            num_heads=config["num_attention_heads"],
            num_kv_heads=config["num_key_value_heads"],
            dim=config["hidden_size"],
            **({key: config.get(key)} if key else {}),
        )
