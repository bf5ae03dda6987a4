import json

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from shardcheck.models.ggml_blocks import ggml_values
from shardcheck.opening.models import values
from shardcheck.tensors.arrays import to_torch
from tests.checkpoints.models.editing import GONE, edit_config, edit_weights
from tests.checkpoints.models.ggufs import write_gguf
from tests.model_helpers import staged_model

UP, GATE = (f"model.layers.0.mlp.{name}_proj.weight" for name in ("up", "gate"))
EMBEDDING = "model.embed_tokens.weight"


@pytest.fixture(autouse=True)
def small_bands(monkeypatch):
    monkeypatch.setattr(values, "_BAND_ELEMENTS", 2**14)


def swap(tensors, a, b):
    tensors[a], tensors[b] = tensors[b], tensors[a]


def wrong(result):
    return {name: entry.get("cause") for name, entry in result["by_values"].items() if entry["beyond"]}


def gaussian(folder):
    generator = torch.Generator().manual_seed(0)

    def fill(tensors):
        for tensor in tensors.values():
            tensor.normal_(0, 0.02, generator=generator)

    return edit_weights(folder, fill)


@pytest.mark.parametrize(
    ("model", "kind", "scale"),
    [
        ("llama-short-blocks", "fp8-block", f"{UP}_scale_inv"),
        ("llama-blocks", "fp8-tensor", f"{UP}_scale"),
        ("llama-blocks", "gptq", UP.replace("weight", "scales")),
        ("llama-blocks", "awq", UP.replace("weight", "scales")),
        ("llama-blocks", "pack-quantized", f"{UP}_scale"),
        ("gpt-oss-odd-blocks", "mxfp4", "model.layers.0.mlp.experts.down_proj_scales"),
    ],
)
def test_it_has_the_values_of_the_oracle_and_one_wrong_scale_shows(model, kind, scale, saved, diff, tmp_path):
    case, staged = staged_model(tmp_path, model, f"hf:quant={kind}", "hf")
    quantised = staged / "checkpoint"
    plain = edit_weights(saved(model), lambda t: t.update({k: to_torch(v) for k, v in case.tensors.items()}))
    result = diff(plain, quantised)
    assert (result["equal"], result["by_values"], bool(result["same_values"])) == (True, {}, True)

    def double_the_last(tensors):
        last = tensors[scale].view(-1)[-1:]
        last += 1 if kind == "mxfp4" else last

    result = diff(plain, edit_weights(quantised, double_the_last))
    assert not result["equal"]
    assert list(wrong(result)) == [UP if kind != "mxfp4" else scale.removesuffix("_scales")]


@pytest.mark.parametrize(
    ("model", "kind"), [("llama-blocks", "gptq"), ("llama-blocks", "fp8-tensor"), ("gpt-oss-blocks", "mxfp4")]
)
def test_two_forms_with_one_scheme_keep_every_bit(model, kind, original, saved, diff):
    ranks, hf = original(model, f"vllm:tp=2,quant={kind}"), saved(model, f"hf:quant={kind}")
    result = diff(ranks, hf)
    assert (result["equal"], result["by_values"]) == (True, {})
    codes = max(
        n for n in load_file(hf / "model.safetensors") if n.endswith(("qweight", "up_proj.weight", "_blocks"))
    )
    edit_weights(hf, lambda tensors: tensors[codes].view(torch.uint8).view(-1)[:1].bitwise_xor_(1))
    assert list(diff(ranks, hf)["different"]) == [codes]


def test_a_quantised_model_is_exported_as_it_is_and_needs_its_scales(saved, run, diff, tmp_path):
    hf = saved("llama-short-blocks", "hf:quant=fp8-block")
    assert run("reshard", hf, tmp_path / "out", "--to", "hf", "--as-model").status == 0
    assert run("diff", hf, tmp_path / "out").status == 0
    edit_weights(hf, lambda tensors: tensors.pop(f"{UP}_scale_inv"))
    assert diff(hf, hf)["model"]["lacking"] == [f"{UP}_scale_inv"]
    assert not diff(hf, saved("llama-short-blocks"))["equal"]


def test_rounding_to_fp8_is_accepted_and_mistakes_are_named(saved, diff):
    def quantise(tensors):
        for name in (UP, GATE):
            scale = tensors[name].abs().max().float() / 448
            tensors |= {name: (tensors[name].float() / scale).to(torch.float8_e4m3fn), f"{name}_scale": scale}

    plain, quantised = (gaussian(saved("llama-blocks")) for _ in range(2))
    method = {"quant_method": "fp8", "ignored_layers": ["lm_head", "self_attn", "down_proj"]}
    edit_config(edit_weights(quantised, quantise), quantization_config=method)
    assert (
        diff(plain, quantised)["text"]
        .splitlines()[-1]
        .startswith("equal only within the rounding of fp8-tensor")
    )
    edit_weights(quantised, lambda tensors: tensors[f"{UP}_scale"].mul_(1.1))
    assert wrong(diff(plain, quantised)) == {UP: "B's is A's times 1.1, as from a wrong scale"}
    # A scale so large that every code is zero must not pass for coarse rounding.
    edit_weights(quantised, lambda t: (t[f"{UP}_scale"].fill_(1e6), t[UP].view(torch.uint8).zero_()))
    assert wrong(diff(plain, quantised)) == {UP: "B's is all zeros, or nearly"}
    edit_weights(quantised, lambda tensors: tensors[f"{GATE}_scale"].fill_(torch.nan))
    assert "not finite" in wrong(diff(plain, quantised))[GATE]


@pytest.mark.parametrize("model", ["llama-tied", "qwen2", "qwen3", "mixtral", "qwen3-moe"])
def test_gguf_names_and_the_rotary_permutation(model, original, diff, run, tmp_path):
    hf = original(model, "hf")
    file = write_gguf(hf, tmp_path / "a.gguf")
    assert diff(hf, file)["equal"]
    assert "--as-model" in run("diff", hf, file).out
    mistaken = write_gguf(hf, tmp_path / "b.gguf", pairs_rotary="qwen" in model)
    assert {name.split(".")[-2] for name in diff(file, mistaken)["different"]} == {"q_proj", "k_proj"}
    assert run("reshard", file, tmp_path / "out", "--to", "hf", "--as-model", "--config", hf).status == 0
    assert diff(hf, tmp_path / "out")["equal"]


@pytest.mark.parametrize("kind", ["F16", "Q8_0", "Q4_0", "Q5_1", "MXFP4"])
def test_quantised_gguf(kind, saved, diff, tmp_path):
    hf = gaussian(saved("llama-square-blocks"))
    edit_weights(hf, lambda tensors: tensors[UP][0].mul_(1e-4))
    file = write_gguf(hf, tmp_path / "a.gguf", kind)
    assert diff(hf, file)["equal"]
    assert diff(write_gguf(hf, tmp_path / "b.gguf", "Q8_0"), file)["equal"]
    edit_weights(hf, lambda tensors: swap(tensors, UP, GATE))
    assert wrong(diff(hf, file)) == {UP: f"B's is A's {GATE}", GATE: f"B's is A's {UP}"}


@pytest.mark.parametrize("kind", ["Q4_0", "Q8_0", "Q4_K"])
def test_our_own_dequantisers_give_what_gguf_py_does(kind):
    size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][1]
    rows = np.random.default_rng(0).integers(256, size=(40, 7 * size), dtype=np.uint8)[:, size:]
    with np.errstate(all="ignore"):
        theirs = gguf.dequantize(rows, gguf.GGMLQuantizationType[kind])
        np.testing.assert_array_equal(ggml_values(rows, kind), theirs, strict=True)


def test_what_modelopt_says_in_its_own_file(saved, diff, run):
    plain, coded = (gaussian(saved("llama-blocks")) for _ in range(2))

    def smooth(tensors):
        factors = torch.logspace(-1, 1, tensors[UP].shape[1]).bfloat16()
        weight = tensors[UP].float() / factors
        scales = weight.abs().amax(1) / 127
        tensors |= {UP: (weight / scales[:, None]).round().to(torch.int8), f"{UP}_scale": scales}
        tensors[UP.replace("weight", "pre_quant_scale")] = factors

    edit_weights(coded, smooth)
    said = {
        "quant_algo": "W8A8_SQ_PER_CHANNEL",
        "exclude_modules": ["*self_attn*", "*gate*", "*down*", "lm_head"],
    }
    (file := coded / "hf_quant_config.json").write_text(json.dumps({"quantization": said}))
    assert diff(plain, coded)["equal"]
    edit_weights(coded, lambda tensors: tensors[UP.replace("weight", "pre_quant_scale")][:3].mul_(2))
    assert [*wrong(diff(plain, coded))] == [UP]
    file.write_text("[]")
    run("diff", plain, coded, "--as-model").assert_refused(file.name, '"quantization"')


@pytest.mark.parametrize(("value", "fits"), [(65280, True), (65536, False), (-1e9, False)])
@pytest.mark.parametrize("name", [EMBEDDING, "model.norm.weight", UP])
def test_a_config_in_float16_must_not_make_a_weight_infinite(name, value, fits, saved, diff):
    def enlarge(tensors):
        tensors |= {key: tensor.bfloat16() for key, tensor in tensors.items()}
        tensors[name].view(-1)[-1] = value

    def quantise(tensors):
        scales = tensors[UP].float().abs().amax(1) / 127
        tensors |= {UP: (tensors[UP] / scales[:, None]).round().to(torch.int8), f"{UP}_scale": scales}

    plain, coded = (
        edit_config(
            edit_weights(gaussian(saved("llama-blocks")), enlarge), dtype="bfloat16", torch_dtype=GONE
        )
        for _ in range(2)
    )
    said = {"quant_algo": "W8A8_SQ_PER_CHANNEL", "ignore": ["*attn*", "*gate*", "*down*", "lm_head"]}
    edit_config(edit_weights(coded, quantise), quantization_config={"quant_method": "modelopt", **said})
    assert diff(plain, coded)["equal"]
    edit_config(coded, dtype="float16")
    for sides, letter in (((plain, coded), "b"), ((coded, plain), "a")):
        result = diff(*sides)
        assert result["equal"] == fits == torch.tensor(value).half().isfinite()
        assert [fault.split()[0] for fault in result["model"][letter]["faults"]] == [name] * (not fits)


def test_a_gguf_head_beside_a_tied_embedding(saved, diff, tmp_path):
    def with_head(factor):
        folder = edit_weights(
            saved("llama-tied"), lambda t: t.update({"lm_head.weight": t[EMBEDDING] * factor})
        )
        return write_gguf(folder, tmp_path / f"{factor}.gguf")

    assert diff(saved("llama-tied"), with_head(1))["equal"]
    assert list(diff(saved("llama-tied"), with_head(2))["different"]) == ["lm_head.weight"]


def test_gguf_metadata_is_held_against_the_config(saved, diff, tmp_path):
    file = write_gguf(edit_config(saved("llama"), rope_theta=1e4), tmp_path / "a.gguf")
    assert (
        "B: it says that rope_theta is 10000.0, and the config says 500.0"
        in diff(saved("llama"), file)["text"]
    )


def test_plain_digest_and_diff_of_gguf(saved, run, tmp_path):
    hf = gaussian(saved("llama-square-blocks"))
    file = write_gguf(hf, tmp_path / "a.gguf", "Q8_0")
    tensors = run("digest", file, "--json").json["tensors"]
    assert {name: each["shape"] for name, each in tensors.items()} == {
        each.name: list(each.data.shape) for each in gguf.GGUFReader(file).tensors
    }
    (split := tmp_path / "split").mkdir()
    write_gguf(hf, split / "a.gguf", "Q8_0", split_max_tensors=9)
    assert run("diff", file, split).status == 0
    run("diff", file, min(split.iterdir())).assert_refused("one of 3 files")
    named = write_gguf(
        hf, tmp_path / "b.gguf", "Q8_0", extend=lambda writer: writer.add_array("general.tags", ["x"])
    )
    assert list(run("diff", file, named, "--json").json["different_values"]) == ["metadata:general.tags"]


def test_bad_gguf(saved, run, tmp_path):
    hf = gaussian(saved("llama-square-blocks"))
    coarse = write_gguf(hf, tmp_path / "coarse.gguf", "TQ2_0")
    assert "too small or too coarse to tell" in run("diff", hf, coarse, "--as-model").out.splitlines()[-1]
    run("reshard", coarse, tmp_path / "out", "--to", "hf", "--as-model", "--config", hf).assert_refused(
        "TQ2_0"
    )
    run("diff", saved("qwen2"), coarse, "--as-model").assert_refused("llama", "qwen2")
    data, damaged = coarse.read_bytes(), tmp_path / "damaged.gguf"
    damaged.write_bytes(data.replace(b"\5\0\0\0\0\0\0\0llama", b"\5\0\0\0\0\0\0\0rwkv6"))
    run("diff", hf, damaged, "--as-model").assert_refused("'rwkv6'", "qwen3moe", "--statements")
    for length in (6, 200, len(data) - 40):
        damaged.write_bytes(data[:length])
        run("digest", damaged).assert_refused(damaged)
    for place in np.random.default_rng(0).integers(4, 900, 25):
        damaged.write_bytes(data[:place] + b"\xfe" + data[place + 1 :])
        assert run("digest", damaged).status in (0, 2)
