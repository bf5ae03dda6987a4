import json
from contextlib import suppress

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from shardcheck import Refusal, Unsupported
from shardcheck.contract.data import CASES
from shardcheck.reference.adapters import LlamaBase, convert_to_gguf, load_gguf, load_peft
from shardcheck.tensors import gguffile
from tests.adapter_helpers import inputs_of

LORA = {"general.architecture": "qwen35", "general.type": "adapter", "adapter.type": "lora"}


def convert(folder, **options):
    base = LlamaBase(**json.loads((folder / "request.json").read_text())["base"])
    (folder / "out.gguf").write_bytes(convert_to_gguf(folder / "adapter", base, **options))
    return folder / "out.gguf"


def test_without_a_base_any_architecture_loads(tmp_path):
    a, b = np.ones((4, 5120), np.float32), np.ones((48, 4), np.float32)
    tensors = {"blk.0.ssm_alpha.weight.lora_a": a, "blk.0.ssm_alpha.weight.lora_b": b}
    (tmp_path / "a.gguf").write_bytes(gguffile.encode(LORA | {"adapter.lora.alpha": 2.0}, tensors))
    module = load_gguf(tmp_path / "a.gguf").modules["blk.0.ssm_alpha"]
    assert (module.a.shape, module.b.shape, module.scale) == (a.shape, b.shape, 0.5)


PAIR = {"blk.0.attn_q.weight.lora_a": (2, 4), "blk.0.attn_q.weight.lora_b": (4, 2)}
EXPERTS = {"blk.0.ffn_up_exps.weight.lora_a": (3, 2, 4), "blk.0.ffn_up_exps.weight.lora_b": (3, 6, 2)}


@pytest.mark.parametrize(
    ("shapes", "tokens", "named"),
    [
        (PAIR, [5, 6], "invocation_tokens"),
        (PAIR | EXPERTS, None, "ffn_up_exps"),
        (PAIR | {"blk.0.attn_norm.weight": (4,)}, None, "attn_norm"),
    ],
)
def test_other_valid_adapters_are_unsupported(tmp_path, shapes, tokens, named):
    metadata = LORA | ({gguf.Keys.Adapter.ALORA_INVOCATION_TOKENS: tokens} if tokens else {})
    tensors = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    (tmp_path / "a.gguf").write_bytes(gguffile.encode(metadata, tensors))
    with pytest.raises(Unsupported, match=named):
        load_gguf(tmp_path / "a.gguf")


def test_a_quantised_tensor_comes_as_float32(tmp_path):
    a = np.resize(np.float32([127, -3, 5, 0]), (2, 32))
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    q8 = gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("output.weight.lora_a", gguf.quantize(a, q8), raw_dtype=q8)
    writer.add_tensor("output.weight.lora_b", np.ones((3, 2), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert torch.equal(load_gguf(tmp_path / "a.gguf").modules["output"].a, torch.from_numpy(a))


def test_every_cut_is_refused_and_no_damage_gives_a_traceback(tmp_path):
    data, path = (CASES / "adapter-load/gguf-float16/input/adapter.gguf").read_bytes(), tmp_path / "a.gguf"
    # The last 16 bytes are padding.
    for length in range(0, len(data) - 16, 3):
        path.write_bytes(data[:length])
        with pytest.raises(Refusal, match=r"a\.gguf: it is not a whole GGUF file"):
            load_gguf(path)
    for position in range(len(data) - 128):
        path.write_bytes(data[:position] + bytes([data[position] ^ 0x81]) + data[position + 1 :])
        with suppress(Refusal):
            load_gguf(path)


def test_one_scale_for_all_leaves_the_tensors_as_they_are(tmp_path):
    folder = inputs_of("adapter-convert/llama-bfloat16", tmp_path)
    config = json.loads((folder / "adapter/adapter_config.json").read_text())
    (folder / "adapter/adapter_config.json").write_text(json.dumps(config | {"use_rslora": True}))
    (before,), (after,) = (
        load_peft(folder / "adapter").modules.values(),
        load_gguf(convert(folder)).modules.values(),
    )
    assert (
        after.b.dtype == torch.bfloat16 and torch.equal(after.b, before.b) and torch.equal(after.a, before.a)
    )
    assert after.scale == pytest.approx(4 / 2**0.5, rel=1e-7)


def test_a_saved_base_is_left_out_only_on_request(tmp_path):
    folder = inputs_of("adapter-convert/llama-embedding", tmp_path)
    weights = folder / "adapter/adapter_model.safetensors"
    tensors = {key: tensor.clone() for key, tensor in load_file(weights).items()}
    save_file(tensors | {"base_model.model.model.embed_tokens.base_layer.weight": torch.ones(5, 4)}, weights)
    with pytest.raises(Refusal, match=r"embed_tokens\.weight.*ignore_saved_base"):
        convert(folder)
    assert set(load_gguf(convert(folder, ignore_saved_base=True)).modules) == {"token_embd", "blk.0.attn_v"}


def test_that_request_does_not_cover_a_saved_module(tmp_path):
    with pytest.raises(Refusal, match="lm_head"):
        convert(inputs_of("adapter-convert/llama-plain-saved-head", tmp_path), ignore_saved_base=True)


def test_a_base_with_impossible_sizes_is_refused(tmp_path):
    folder = inputs_of("adapter-convert/llama-q-rows", tmp_path)
    sizes = json.loads((folder / "request.json").read_text())["base"]
    with pytest.raises(Refusal, match=r"base: .*head_dim"):
        convert_to_gguf(folder / "adapter", LlamaBase(**sizes | {"num_attention_heads": 4, "head_dim": 9}))
