"""Damaging matrices of a quantised model, in the tensors that the real tool wrote."""

import json

import gguf
import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

_SCALES = ("scales", "weight_scale", "_weight_scale", "SCB", "weight.absmax")
_OVERALL = ("weight_scale_2", "weight_global_scale")
# Where each block has its float16 scales.
_GGML_SCALES = {"Q6_K": [208], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q4_1": [0, 2], "Q5_1": [0, 2]}


def damage(folder, faults):
    """Gives each module its fault: a factor, "zeros" or "groups". Returns those that the format can have."""
    if (path := folder / "model.gguf").exists():
        tensors = {each.name: each for each in gguf.GGUFReader(path, "r+").tensors}
        return {module: fault for module, fault in faults.items() if _damage_gguf(tensors, module, fault)}
    with safe_open(path := folder / "model.safetensors", "pt") as file:
        metadata = file.metadata()
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    done = {module: fault for module, fault in faults.items() if _damage(tensors, f"{module}.", fault)}
    save_file(tensors, path, metadata)
    return done


def _damage(tensors, prefix, fault):
    own = {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}
    return {"zeros": _shift, "groups": _permute}[fault](own) if isinstance(fault, str) else _scale(own, fault)


def _scale(own, factor):
    # Scales in 8 bits cannot be changed by 5%, but the one above them can.
    names = [name for name in (*_SCALES, *_OVERALL) if name in own]
    name = names[-1 if own[names[0]].itemsize == 1 else 0]
    if "weight.nested_absmax" in own:
        return _scale_nested(own, factor)
    if own[name].dtype == torch.uint8:
        return False
    for each in (name, "biases"):
        own.get(each, torch.zeros(1)).mul_(1 / factor if each == "weight_global_scale" else factor)
    return True


def _scale_nested(own, factor):
    """The scales are quantised in turn, about an offset that is in a record of JSON."""
    record = next(each for name, each in own.items() if "quant_state" in name)
    state = json.loads(record.numpy().tobytes())
    state["nested_offset"] *= factor
    record.set_(torch.tensor([*json.dumps(state).encode()], dtype=torch.uint8))
    return own["weight.nested_absmax"].mul_(factor) is not None


def _shift(own):
    if "biases" in own:
        return own["biases"].add_(own["scales"].abs()) is not None
    if (zeros := own.get("qzeros", own.get("weight_zero_point", own.get("_weight_zero_point")))) is None:
        return False
    codes = own.get("qweight", zeros)
    if codes.dtype == torch.int8:
        return zeros.sub_(1) is not None
    bits = 32 * zeros.shape[1] // own["scales"].shape[1] if "qzeros" in own else 4
    # Each row is a stream of numbers, lowest bits first.
    for row in zeros.numpy():
        ones = (2 ** (8 * row.nbytes) - 1) // (2**bits - 1)
        stream = (int.from_bytes(row.tobytes(), "little") - ones) % 2 ** (8 * row.nbytes)
        row[:] = np.frombuffer(stream.to_bytes(row.nbytes, "little"), row.dtype)
    return True


def _permute(own):
    if "g_idx" in own and (own["g_idx"].diff() < 0).any():
        return own["g_idx"].copy_(own["g_idx"].sort().values) is not None
    scales = next(own[name] for name in _SCALES if name in own)
    is_gemv = "qweight" in own and len(scales) == len(own["qweight"])
    axis = 0 if ("qweight" in own and not is_gemv) or "weight.absmax" in own else 1
    scales = scales[:, 0, :, 0] if scales.ndim == 4 else scales
    if scales.ndim <= axis or scales.shape[axis] == 1:
        return False
    for each in filter(lambda each: each is not None, (scales, own.get("biases"))):
        bits = each.view(torch.uint8) if each.itemsize == 1 else each
        bits.copy_(bits.roll(1, axis))
    return True


def _damage_gguf(tensors, module, fault):
    name = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 30).get_name(module)
    tensor = tensors[f"{name}.weight"]
    blocks = tensor.data.reshape(len(tensor.data), -1, gguf.GGML_QUANT_SIZES[tensor.tensor_type][1])
    if fault == "groups":
        blocks[...] = np.roll(blocks, 1, 1)
    elif fault == "zeros":
        # Only these store an offset beside each step.
        if tensor.tensor_type.name not in ("Q4_1", "Q5_1"):
            return False
        blocks[..., 2:4].view(np.float16)[...] += blocks[..., :2].view(np.float16)
    else:
        for start in _GGML_SCALES.get(tensor.tensor_type.name, [0]):
            blocks[..., start : start + 2].view(np.float16)[...] *= fault
    tensor.data.flush()
    return True
