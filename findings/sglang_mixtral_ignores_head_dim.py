"""Mixtral's attention ignores `head_dim`, and takes hidden_size / num_attention_heads for it.

transformers and vLLM read `head_dim`. With a larger one, the loader copies the first rows of each projection
into smaller parameters, with no error or warning. A config that leaves `head_dim` out, as transformers'
default does, is not touched.

SGLang's kernels need CUDA, so this stands in for the packages that it imports and does not call here, builds
the model as a worker does, and gives it the weights.

Seen in sglang 1.0.1. Exits 1 while the fault is there.
"""

import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest import mock

import torch
import transformers


class Absent:
    def find_spec(self, name, *_):
        is_absent = name.partition(".")[0] in ("sgl_kernel", "torchvision", "vllm")
        return ModuleSpec(name, self, is_package=True) if is_absent else None

    def create_module(self, spec):
        return mock.MagicMock(__spec__=spec, __path__=[])

    def exec_module(self, module):
        pass


sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
config = transformers.MixtralConfig(**sizes, num_attention_heads=2, num_key_value_heads=2, head_dim=16)
saved = {k: v for k, v in transformers.MixtralForCausalLM(config).state_dict().items() if "self_attn" in k}
transformers.utils.is_torchvision_available()
sys.meta_path.append(Absent())

from sglang.srt import runtime_context  # noqa: E402
from sglang.srt.models.mixtral import MixtralForCausalLM  # noqa: E402

alone = SimpleNamespace(rank_in_group=0, world_size=1, is_first_rank=True, is_last_rank=True, cpu_group=None)
axes = ("tp", "attn_tp", "attn_cp", "pp", "moe_ep", "moe_tp", "moe_dp")
place = {f"{axis}_rank": 0 for axis in (*axes, "attn_dp")} | {f"{axis}_group": alone for axis in axes}
with (
    runtime_context.get_context().override_server_args(device="cpu"),
    runtime_context.get_parallel().override(**place),
):
    model = MixtralForCausalLM(config)
    model.load_weights(saved.items())

expected = torch.cat([saved[f"model.layers.0.self_attn.{part}_proj.weight"] for part in "qkv"])
actual = model.model.layers[0].self_attn.qkv_proj.weight
print("expected: qkv_proj of", list(expected.shape))
print("actual:   it loads, and has", list(actual.shape))
sys.exit(0 if torch.equal(expected, actual) else 1)
