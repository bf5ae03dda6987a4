"""Each packing, against a real library's packer or dequantiser."""

import importlib.util
from importlib.metadata import distribution

import pytest
import torch
from compressed_tensors.compressors import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from shardcheck.authoring.models.making import made_whole
from shardcheck.tensors.arrays import to_torch
from tests.model_helpers import model_case

MODULE = "model.layers.0.mlp.down_proj"


def stored(model, quant, module=MODULE):
    """The module's tensors by the rest of their names, the config, and the weight that we expect of them."""
    case = made_whole(model_case(model, f"hf:quant={quant}"))
    own = {
        name.removeprefix(module)[1:]: to_torch(t)
        for name, t in case.origins["stored"].items()
        if module in name
    }
    weight = case.tensors.get(f"{module}.weight", case.tensors.get(module))
    return own, case.request["config"]["quantization_config"], to_torch(weight)


def module_of(package, path):
    """Without its package's __init__, which needs a GPU stack or an older transformers."""
    spec = importlib.util.spec_from_file_location(package, distribution(package).locate_file(path))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("model", ["llama-blocks", "llama-short-blocks"])
def test_fp8_blocks(model):
    own, config, weight = stored(model, "fp8-block")
    args = QuantizationArgs(
        num_bits=8, type="float", strategy="block", block_structure=config["weight_block_size"]
    )
    assert torch.equal(dequantize(own["weight"], own["weight_scale_inv"], args=args).to(weight.dtype), weight)


def test_fp8_with_one_scale():
    own, config, weight = stored("llama-blocks", "fp8-tensor")
    args = QuantizationArgs(**config["config_groups"]["group_0"]["weights"])
    assert torch.equal(dequantize(own["weight"], own["weight_scale"], args=args), weight)


def test_pack_quantized_both_ways():
    own, config, weight = stored("llama-blocks", "pack-quantized")
    del own["weight"]
    scheme = QuantizationScheme(**config["config_groups"]["group_0"])
    plain = PackedQuantizationCompressor.decompress(dict(own), scheme)
    assert torch.equal(plain["weight"], weight)
    packed = PackedQuantizationCompressor.compress(plain, scheme)
    assert packed.keys() == own.keys() and all(torch.equal(packed[name], own[name]) for name in own)


def test_awq():
    own, config, weight = stored("llama-blocks", "awq")
    unpack = module_of("autoawq", "awq/utils/packing_utils.py").dequantize_gemm
    assert torch.equal(
        unpack(own["qweight"], own["qzeros"], own["scales"], 4, config["group_size"]).T, weight
    )


def test_gptq():
    own, config, weight = stored("llama-blocks", "gptq")
    kind = module_of("auto_gptq", "auto_gptq/nn_modules/qlinear/qlinear_cuda.py").QuantLinear
    linear = torch.nn.Linear(*weight.shape[::-1], bias=False, dtype=weight.dtype)
    linear.weight.data = weight
    packed = kind(4, config["group_size"], linear.in_features, linear.out_features, bias=False)
    packed.pack(linear, own["scales"].T, torch.full_like(own["scales"].T, 8))
    assert all(
        torch.equal(getattr(packed, name), own[name]) for name in ("qweight", "qzeros", "scales", "g_idx")
    )


@pytest.mark.parametrize("name", ["gate_up_proj", "down_proj"])
def test_mxfp4(name):
    own, _, weight = stored("gpt-oss-blocks", "mxfp4", f"model.layers.0.mlp.experts.{name}")
    assert torch.equal(convert_moe_packed_tensors(own["blocks"], own["scales"]), weight)
