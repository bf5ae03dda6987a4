"""How Hugging Face libraries name their files."""

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
ADAPTER_FILES = (ADAPTER_WEIGHTS, "adapter_model.bin")
ADAPTER_COMPONENT = "adapter"
MODEL_WEIGHTS = "model.safetensors"
MODEL_INDEX = "model.safetensors.index.json"


def shard_name(number: int, count: int) -> str:
    return MODEL_WEIGHTS if count == 1 else f"model-{number:05}-of-{count:05}.safetensors"
