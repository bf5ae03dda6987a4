"""The built-in implementations. A wrapper only translates: it never validates or repairs for its library."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Builtin:
    # A module in this package, and a name in it.
    target: str
    # The extra that installs its library.
    extra: str | None = None
    # The name is of a function that returns the command line of a program, rather than of a class.
    is_program: bool = False


BUILTINS = {
    "reference": Builtin("reference:Reference"),
    "torch-dcp": Builtin("torch_dcp:TorchDcp"),
    "torch-dcp-hf": Builtin("torch_dcp_hf:TorchDcpHf"),
    "torch-dtensor": Builtin("torch_dtensor:TorchDTensor"),
    "dcp-to-torch-save": Builtin("dcp_to_torch_save:DcpToTorchSave"),
    "paddle": Builtin("paddle:Paddle", "paddle"),
    "peft": Builtin("peft:Peft", "peft"),
    "llama-cpp": Builtin("llama_cpp:command", is_program=True),
    "convert-hf-to-gguf": Builtin("llama_cpp.converters:HfToGguf", "llama-cpp"),
    "convert-lora-to-gguf": Builtin("llama_cpp.converters:LoraToGguf", "llama-cpp"),
    "mlx-lm": Builtin("mlx_lm:Convert", "mlx-lm"),
    "deepspeed": Builtin("deepspeed:ZeroToFp32", "deepspeed"),
    "ds-to-universal": Builtin("deepspeed_universal:DsToUniversal", "deepspeed"),
    "deepspeed-resume": Builtin("deepspeed_universal:Resume", "deepspeed"),
    "lightning": Builtin("lightning:Lightning"),
    "xtuner": Builtin("xtuner:XTuner"),
    "torchtitan": Builtin("torchtitan:RoundTrip"),
    "torch-dcp-state": Builtin("torch_dcp_state:TorchDcpState"),
    "accelerate": Builtin("accelerate:MergeWeights", "peft"),
    "transformers-load": Builtin("transformers:Load", "peft"),
    "transformers-save": Builtin("transformers:Save", "peft"),
    "transformers-tp": Builtin("transformers:TensorParallelLoad", "peft"),
    "verl": Builtin("verl:Verl"),
    "megatron": Builtin("megatron:Megatron", "megatron"),
    "megatron-save": Builtin("megatron:Save", "megatron"),
    "verl-megatron": Builtin("verl_megatron:VerlMegatron"),
    "mbridge-export": Builtin("mbridge:Export", "mbridge"),
    "mbridge-import": Builtin("mbridge:Import", "mbridge"),
    "mcore-bridge": Builtin("mcore_bridge:McoreBridge"),
    "vllm": Builtin("vllm:Vllm"),
    "sglang": Builtin("sglang:Sglang"),
    "transformers-dequantise": Builtin("dequantisers:Transformers", "peft"),
    "compressed-tensors": Builtin("dequantisers:CompressedTensors"),
    "ctranslate2": Builtin("engines.ctranslate2:Converter", "ctranslate2"),
    "onnxruntime-genai": Builtin("engines.onnxruntime:ModelBuilder", "onnxruntime"),
    "litgpt": Builtin("engines.litgpt:Converter", "litgpt"),
    "orbax": Builtin("orbax:Orbax", "orbax"),
}


def known_failures_file(name: str) -> Path | None:
    path = Path(__file__).parent / "known_failures" / f"{name}.toml"
    return path if name in BUILTINS and path.exists() else None
