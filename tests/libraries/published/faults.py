"""Damaging one matrix of a quantised model, in the tensors that the real tool wrote."""

import gguf
import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

_SCALES = ("scales", "weight_scale", "_weight_scale", "SCB", "weight.absmax")
_OVERALL = ("weight_scale_2", "weight_global_scale")
# Where each block has its float16 scales.
_GGML_SCALES = {"Q6_K": [208], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q4_1": [0, 2], "Q5_1": [0, 2]}


def damage(folder, module, fault):
    """Returns whether the format has such a thing. `fault` is a factor, "zeros" or "groups"."""
    if (path := folder / "model.gguf").exists():
        return _damage_gguf(path, module, fault)
    with safe_open(path := folder / "model.safetensors", "pt") as file:
        metadata = file.metadata()
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    own = {
        name.removeprefix(f"{module}."): each
        for name, each in tensors.items()
        if name.startswith(f"{module}.")
    }
    done = {"zeros": _shift, "groups": _permute}[fault](own) if isinstance(fault, str) else _scale(own, fault)
    save_file(tensors, path, metadata)
    return bool(done)


def _scale(own, factor):
    name = next((name for name in (*_OVERALL, *_SCALES) if name in own), None)
    if own[name].dtype == torch.uint8:
        return False
    for each in (name, "biases"):
        own.get(each, torch.zeros(1)).mul_(1 / factor if each == "weight_global_scale" else factor)
    return True


def _shift(own):
    if "biases" in own:
        return own["biases"].add_(own["scales"].abs()) is not None
    if (zeros := own.get("qzeros", own.get("weight_zero_point", own.get("_weight_zero_point")))) is None:
        return False
    codes = own.get("qweight", zeros)
    bits = 32 * zeros.shape[1] // own["scales"].shape[1] if "qzeros" in own else 4
    return zeros.sub_(1 if codes.dtype == torch.int8 else (2**32 - 1) // (2**bits - 1)) is not None


def _permute(own):
    if "g_idx" in own and (own["g_idx"].diff() < 0).any():
        return own["g_idx"].copy_(own["g_idx"].sort().values) is not None
    scales = next(own[name] for name in _SCALES if name in own)
    axis = 0 if "qweight" in own or "weight.absmax" in own else 1
    if scales.ndim <= axis or scales.shape[axis] == 1:
        return False
    for each in filter(lambda each: each is not None, (scales, own.get("biases"))):
        bits = each.view(torch.uint8) if each.itemsize == 1 else each
        bits.copy_(bits.roll(1, axis))
    return True


def _damage_gguf(path, module, fault):
    name = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 30).get_name(module)
    tensor = next(each for each in gguf.GGUFReader(path, "r+").tensors if each.name == f"{name}.weight")
    blocks = tensor.data.reshape(len(tensor.data), -1, gguf.GGML_QUANT_SIZES[tensor.tensor_type][1])
    if fault == "groups":
        blocks[...] = np.roll(blocks, 1, 1)
    elif fault != "zeros":
        for start in _GGML_SCALES.get(tensor.tensor_type.name, [0]):
            blocks[..., start : start + 2].view(np.float16)[...] *= fault
    tensor.data.flush()
    return fault != "zeros"
