"""A model, quantised by each real tool. A way takes the original's folder and the path to write."""

import ctypes
import json
import shutil
import sys
import types
from ast import literal_eval
from functools import partial
from importlib import import_module
from importlib.metadata import distribution
from pydoc_data.topics import topics
from unittest import mock

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.checkpoints.models.editing import edit_config
from tests.checkpoints.models.ggufs import write_gguf
from tests.hub_models import smollm2

# SmolLM2's rows are 576 long, which the usual 128 does not divide.
GROUP = 64


def cut_down(source, folder, layers=2, vocabulary=2048):
    """Its first layers and commonest tokens, and no tokenizer."""
    folder.mkdir(parents=True)
    tensors = load_file(source / "model.safetensors")
    kept = {n: t for n, t in tensors.items() if ".layers." not in n or int(n.split(".")[2]) < layers}
    kept["model.embed_tokens.weight"] = kept["model.embed_tokens.weight"][:vocabulary].clone()
    save_file(kept, folder / "model.safetensors", {"format": "pt"})
    shutil.copyfile(source / "config.json", folder / "config.json")
    return edit_config(folder, num_hidden_layers=layers, vocab_size=len(kept["model.embed_tokens.weight"]))


def _loaded(source, **options):
    kind = transformers.AutoConfig.from_pretrained(source).architectures[0]
    return getattr(transformers, kind).from_pretrained(source, **options)


def _tokenizer():
    return transformers.AutoTokenizer.from_pretrained(smollm2())


def _samples(model, count=4, length=256):
    """Python's own help is English that every machine has."""
    ids = _tokenizer()(" ".join(" ".join(topics.values()).split()[:5000]))["input_ids"]
    known = [each for each in ids if each < model.config.vocab_size]
    return torch.tensor(known[: count * length]).reshape(count, length)


def _inputs(model):
    """What each projection is given."""
    inputs = {}
    for name, module in model.model.layers.named_modules(prefix="model.layers"):
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, given, name=name: inputs.update({name: given[0]}))
    with torch.no_grad():
        model.model(_samples(model))
    return inputs


def _bare(project, package, module):
    """Without the __init__ of its packages, which need a GPU stack or an older transformers."""
    parts = f"{package}.{module}".split(".")
    for depth in range(1, len(parts)):
        stand_in = types.ModuleType(name := ".".join(parts[:depth]))
        stand_in.__path__ = [str(distribution(project).locate_file("/".join(parts[:depth])))]
        sys.modules.setdefault(name, stand_in)
    return import_module(".".join(parts))


def _save_packed(source, out, packed, config):
    shutil.copytree(source, out)
    tensors = load_file(source / "model.safetensors")
    for name, module in packed.items():
        del tensors[f"{name}.weight"]
        tensors |= {f"{name}.{key}": each.contiguous() for key, each in module.state_dict().items()}
    save_file(tensors, out / "model.safetensors", {"format": "pt"})
    edit_config(out, quantization_config=config)


def auto_gptq(source, out, bits=4, sym=True, desc_act=False, group=GROUP):
    solver = _bare("auto-gptq", "auto_gptq", "quantization.gptq").GPTQ
    kind = _bare("auto-gptq", "auto_gptq", "nn_modules.qlinear.qlinear_cuda").QuantLinear
    model, packed = _loaded(source, dtype=torch.float32), {}
    for name, inputs in _inputs(model).items():
        gptq = solver(linear := model.get_submodule(name))
        gptq.quantizer.configure(bits, perchannel=True, sym=sym, mse=False)
        gptq.add_batch(inputs, None)
        with mock.patch("torch.cuda.synchronize"):
            scales, zeros, order = gptq.fasterquant(group_size=group, actorder=desc_act)
        packed[name] = kind(bits, group, linear.in_features, linear.out_features, bias=False)
        packed[name].pack(linear.half(), scales, zeros, order)
    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": sym, "desc_act": desc_act}
    _save_packed(source, out, packed, config)


def autoawq(source, out, version="gemm"):
    """Its search for factors, its clipping and its packer."""
    search = _bare("autoawq", "awq", "quantize.quantizer").AwqQuantizer
    base = type("Base", (), {"model_type": "llama"})
    sys.modules.setdefault("awq.models.base", types.SimpleNamespace(BaseAWQForCausalLM=base))
    llama = _bare("autoawq", "awq", "models.llama").LlamaAWQForCausalLM
    model = _loaded(source, dtype=torch.float32)
    data = {"calib_data": _samples(model, 1, 128).tolist(), "max_calib_samples": 1, "max_calib_seq_len": 128}
    rest = {"split": "", "text_column": "", "duo_scaling": True}
    # It restores weights from the copies that `cpu()` makes of them on a GPU.
    with mock.patch("torch.Tensor.cpu", torch.Tensor.clone):
        search(
            llama, model, None, w_bit=4, group_size=GROUP, zero_point=True, version=version, **data, **rest
        ).quantize()
    model.half().save_pretrained(out)
    config = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "zero_point": True, "version": version}
    edit_config(out, quantization_config=config)


def llm_compressor(source, out, preset, method="round", moves=None, **changes):
    from compressed_tensors.quantization import preset_name_to_scheme
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from llmcompressor.modifiers.transform.awq import AWQModifier
    from llmcompressor.modifiers.transform.smoothquant import SmoothQuantModifier

    scheme = preset_name_to_scheme(preset, ["Linear"])
    for arguments in filter(None, (scheme.weights, scheme.input_activations)):
        if arguments.group_size == 128:
            arguments.group_size = GROUP
    for key, value in changes.items():
        setattr(scheme.weights, key, value)
    kind = GPTQModifier if method == "gptq" else QuantizationModifier
    first = {
        "awq": partial(AWQModifier, n_grid=4),
        "smooth": partial(SmoothQuantModifier, smoothing_strength=0.8),
    }
    recipe = [first[moves]()] if moves else []
    recipe.append(kind(config_groups={"group_0": scheme}, ignore=["lm_head"]))
    model = _loaded(source)
    data = torch.utils.data.DataLoader([{"input_ids": each} for each in _samples(model, 2 if moves else 4)])
    with mock.patch("torch.Tensor.pin_memory", lambda tensor: tensor):
        oneshot(model=model, processor=_tokenizer(), recipe=recipe, dataset=data)
    model.save_pretrained(out, save_compressed=True)


def bitsandbytes(source, out, **settings):
    config = transformers.BitsAndBytesConfig(**settings)
    _loaded(source, quantization_config=config, device_map="cpu").save_pretrained(out)


def torchao(source, out, kind, **settings):
    config = transformers.TorchAoConfig(getattr(import_module("torchao.quantization"), kind)(**settings))
    _loaded(source, quantization_config=config, device_map="cpu").save_pretrained(out)


def modelopt(source, out, preset):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    model = _loaded(source)
    # Only FP8 may end in a short block.
    recipe = literal_eval(repr(getattr(mtq, preset)).replace("{-1: 128, 't", f"{{-1: {GROUP}, 't"))
    mtq.quantize(model, recipe, lambda model: model(_samples(model, 1, 64)))
    export_hf_checkpoint(model, export_dir=out)


def older_modelopt(source, out):
    """Only hf_quant_config.json says how it is quantised."""
    modelopt(source, out, "NVFP4_DEFAULT_CFG")
    config = json.loads((out / "config.json").read_text())
    del config["quantization_config"]
    (out / "config.json").write_text(json.dumps(config))


def auto_round(source, out, packing, iters=0, **settings):
    from auto_round import AutoRound

    model = _loaded(source)
    data = {"dataset": [each[None] for each in _samples(model, 2, 64)], "nsamples": 2, "seqlen": 64}
    settings |= {"iters": iters, "disable_opt_rtn": True, "batch_size": 1, "enable_torch_compile": False}
    tool = AutoRound(model, _tokenizer(), group_size=GROUP, device_map="cpu", **data, **settings)
    tool.quantize_and_save(str(staging := out.with_suffix(".all")), format=packing)
    next(staging.rglob("config.json")).parent.rename(out)


def mlx(source, out, bits=None, mode="affine", recipe=None):
    from mlx_lm import utils

    model, config = utils.load_model(source)
    chosen = recipe and import_module("mlx_lm.convert").mixed_quant_predicate_builder(recipe, model)
    model, config = utils.quantize_model(model, config, None, bits, mode=mode, quant_predicate=chosen)
    utils.save_model(out, model)
    utils.save_config(config, out / "config.json")


def llama_cpp(source, out, kind, weighted=False):
    """If `weighted`, with an importance matrix: the mean square of each input, as llama-imatrix has it."""
    import gguf
    import llama_cpp as api

    out.mkdir()
    plain = write_gguf(source, out.with_name(f"{out.name}.bf16"), "BF16")
    settings = api.llama_model_quantize_default_params()
    settings.ftype, settings.nthread = getattr(api, f"LLAMA_FTYPE_MOSTLY_{kind}"), 1
    if weighted:
        layers = json.loads((source / "config.json").read_text())["num_hidden_layers"]
        names, inputs = (
            gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers),
            _inputs(_loaded(source).float()),
        )
        squares = {names.get_name(n): each.square().mean((0, 1)).numpy() for n, each in inputs.items()}
        entries = [
            api.llama_model_imatrix_data(f"{name}.weight".encode(), np.ctypeslib.as_ctypes(each), each.size)
            for name, each in squares.items()
        ]
        settings.imatrix = (api.llama_model_imatrix_data * (len(entries) + 1))(*entries)
    assert not api.llama_model_quantize(bytes(plain), bytes(out / "model.gguf"), ctypes.byref(settings))
    plain.unlink()


_PRESETS = ("W4A16", "W4A16_ASYM", "W8A16", "W8A8", "W2A16", "W3A16", "W5A16", "W6A16", "W7A16", "W4AFP8")
_PRESETS += ("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4", "MXFP4A16", "MXFP6A16", "MXFP8A16", "W4A8")
_GGUF = ("Q8_0", "Q6_K", "Q5_K_M", "Q5_1", "Q4_K_M", "Q4_0", "Q4_1", "IQ4_XS", "Q3_K_S", "Q2_K", "TQ2_0")
_WEIGHTED = ("Q4_K_M", "Q4_K_S", "Q4_0", "Q6_K", "IQ4_XS", "Q3_K_S", "Q2_K", "IQ3_XXS", "IQ2_XS", "IQ1_S")
_MODELOPT = ("INT4_AWQ", "W4A8_AWQ_BETA", "INT8_SMOOTHQUANT", "INT8_WEIGHT_ONLY")
_MODELOPT += ("FP8_PER_CHANNEL_PER_TOKEN", "FP8_2D_BLOCKWISE_WEIGHT_ONLY", "MXFP8_DEFAULT", "MXFP4_DEFAULT")
_MODELOPT += ("W4A8_NVFP4_FP8", "W4A8_MXFP4_FP8")
WAYS = {
    "gptq": auto_gptq,
    "gptq-asymmetric-ordered": partial(auto_gptq, sym=False, desc_act=True),
    **{f"gptq-{bits}": partial(auto_gptq, bits=bits) for bits in (2, 3, 8)},
    "gptq-rows": partial(auto_gptq, group=-1),
    "awq": autoawq,
    "awq-gemv": partial(autoawq, version="gemv"),
    **{f"awq-{n}": partial(auto_round, packing="auto_round:auto_awq", bits=n, sym=False) for n in (5, 7)},
    "auto-round-3": partial(auto_round, packing="auto_round", bits=3, sym=False),
    "auto-round": partial(auto_round, packing="auto_round", bits=4, iters=200),
    "auto-round-asymmetric": partial(auto_round, packing="auto_round", bits=4, sym=False),
    "auto-round-mixed": partial(
        auto_round, packing="auto_round", bits=8, layer_config={"k_proj": {"bits": 16}, "o_proj": {"bits": 4}}
    ),
    "ct-gptq": partial(llm_compressor, preset="W4A16", method="gptq"),
    "ct-awq": partial(llm_compressor, preset="W4A16_ASYM", moves="awq"),
    "ct-smoothquant": partial(llm_compressor, preset="W8A8", method="gptq", moves="smooth"),
    "ct-mse": partial(llm_compressor, preset="W4A16", observer="mse"),
    **{f"ct-{preset}": partial(llm_compressor, preset=preset) for preset in _PRESETS},
    **{f"gguf-{kind}": partial(llama_cpp, kind=kind) for kind in _GGUF},
    **{f"gguf-{kind}-imatrix": partial(llama_cpp, kind=kind, weighted=True) for kind in _WEIGHTED},
    "bnb-nf4": partial(
        bitsandbytes, load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    ),
    "bnb-fp4": partial(bitsandbytes, load_in_4bit=True),
    "bnb-in-bfloat16": partial(bitsandbytes, load_in_4bit=True, bnb_4bit_quant_storage="bfloat16"),
    "bnb-int8": partial(bitsandbytes, load_in_8bit=True),
    "torchao-int8": partial(torchao, kind="Int8WeightOnlyConfig", version=2),
    "torchao-fp8": partial(torchao, kind="Float8WeightOnlyConfig"),
    "torchao-intx": partial(torchao, kind="IntxWeightOnlyConfig", weight_dtype=torch.int4),
    **{f"mlx-{bits}": partial(mlx, bits=bits) for bits in (3, 4, 6, 8)},
    "mlx-mixed": partial(mlx, bits=4, recipe="mixed_4_6"),
    **{f"mlx-{mode}": partial(mlx, mode=mode) for mode in ("mxfp4", "nvfp4", "mxfp8")},
    "modelopt-fp8": partial(modelopt, preset="FP8_DEFAULT_CFG"),
    "modelopt-nvfp4": partial(modelopt, preset="NVFP4_DEFAULT_CFG"),
    "modelopt-older": older_modelopt,
    **{f"modelopt-{preset}": partial(modelopt, preset=f"{preset}_CFG") for preset in _MODELOPT},
}
