"""Statements and companions on real checkpoints: TP degrees, shapes, and cuts."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file

from shardcheck.checkpoints.engine import jobs, streaming
from shardcheck.checkpoints.tensors import coalescing
from shardcheck.checkpoints.tensors.coalescing import coalesced
from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.staging import staged
from tests.checkpoints import samples
from tests.checkpoints.test_corpus import answer
from tests.helpers import CHECKOUT

ROWS = torch.arange(8.0).reshape(8, 1)
TP2 = {"mesh": {"tp": 2}, "shard": [{"match": "*", "dims": {"tp": 0}}]}
SCALES = '[[companions]]\nof = "*"\nname = "*_scale_inv"\nper = [128, 128]\n'


@pytest.fixture
def say(tmp_path):
    def write(text, option="statements"):
        (tmp_path / option).write_text(text)
        return f"--{option}", tmp_path / option

    return write


@pytest.fixture
def written(run, tmp_path):
    """The tensors that `reshard` writes, and its run."""

    def reshard(source, *options):
        out = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        done = run("reshard", source, out, "--to", "hf", *options)
        assert done.status == 0, done.err
        return load_file(out / "model.safetensors"), done

    return reshard


def rows(tensors):
    return {name: tensor.flatten().tolist() for name, tensor in tensors.items()}


def in_chunks(folder, tensor, count):
    """As Megatron's torch_dist stores linear_fc1: gate and then up, each in TP chunks."""
    step = len(tensor) // count
    shards = [
        samples.Shard(part.clone(), [n * step, 0], tensor.shape) for n, part in enumerate(tensor.chunk(count))
    ]
    samples.save_ranks([{"fc1": shard} for shard in shards], lambda: dcp.FileSystemWriter(folder))
    return folder


def parts(tmp_path, gate=(0, 1, 2, 3), up=(4, 5, 6, 7)):
    return samples.save_single(tmp_path / f"{gate}.safetensors", {"gate": ROWS[[*gate]], "up": ROWS[[*up]]})


@pytest.mark.parametrize("chunks", [2, 4])
def test_the_degree_is_not_guessed_from_stored_chunks(run, say, written, tmp_path, chunks):
    source, wrong = in_chunks(tmp_path / "dist", ROWS, chunks), parts(tmp_path, (0, 1, 4, 5), (2, 3, 6, 7))
    unstated = say("fc1 -> gate, up, fused_ffn, axis=0")
    words = "line 1", f"'fc1' is stored in {chunks} chunks along axis 0", "src_tp=N"
    run("reshard", source, tmp_path / "out", *unstated).assert_refused(*words)
    run("diff", source, wrong, *unstated).assert_refused(*words)
    run("diff", wrong, source, *unstated, "--reverse").assert_refused(*words)
    qkv = say("fc1 -> q, k, v, fused_qkv_old, axis=0, num_heads=4, num_key_value_groups=2")
    run("reshard", source, tmp_path / "out", *qkv).assert_refused(*words)

    stated = say("fc1 -> gate, up, fused_ffn, axis=0, src_tp=1")
    tensors, done = written(source, *stated)
    assert rows(tensors) == {"gate": [0, 1, 2, 3], "up": [4, 5, 6, 7]}
    assert "line 1: fused_ffn unpacks at TP 1" in done.out
    assert run("diff", source, wrong, *stated).status == 1
    done = run("diff", parts(tmp_path), source, *stated, "--reverse", "--json")
    assert (done.status, [(used["source"], used["target"]) for used in done.json["degrees"]]) == (
        0,
        [(None, 1)],
    )


@pytest.mark.parametrize(
    ("change", "degree", "stored"),
    [({}, 2, [0, 1, 4, 5, 2, 3, 6, 7]), ({"sections": [4, 4]}, 1, [0, 1, 2, 3, 4, 5, 6, 7])],
)
def test_our_format_and_a_layout_record_the_degree(run, say, written, tmp_path, change, degree, stored):
    layout = samples.write_layout(tmp_path, {"mesh": {"dp": 2, "tp": 2}, "shard": [TP2["shard"][0] | change]})
    source, out, fuse = parts(tmp_path), tmp_path / "out", say("gate, up -> f, fused_ffn, axis=0")
    assert f"packs at TP {degree}" in run("reshard", source, out, "--layout", layout, *fuse).out
    whole = written(out)[0]["f"]
    assert whole.flatten().tolist() == stored
    held = sorted(
        (f["element_offset"][0], f["element_extent"][0])
        for f in samples.fragments(out)
        if f["shard_file_id"] == "r0"
    )
    assert [row for start, length in held for row in stored[start : start + length]] == [0, 1, 4, 5]
    assert run("diff", source, out, *fuse).status == 0
    assert rows(written(out, *fuse, "--reverse")[0]) == {"gate": [0, 1, 2, 3], "up": [4, 5, 6, 7]}


def test_cuts_that_are_not_tensor_parallel_give_no_degree(run, say, tmp_path):
    source, fuse = parts(tmp_path), say("gate, up -> f, fused_ffn, axis=0")

    def reshard(name, mesh, **rule):
        layout = {"mesh": mesh, "shard": [{"match": "f", "dims": dict.fromkeys(mesh, 0), **rule}]}
        return run(
            "reshard", source, tmp_path / name, "--layout", samples.write_layout(tmp_path, layout), *fuse
        )

    reshard("both", {"dp": 2, "tp": 2}).assert_refused("'dp' and 'tp' both cut", "dst_tp=N")
    reshard("padded", {"tp": 2}, pad_to=6).assert_refused("not cut into 2 equal parts")
    assert "'dp' is taken for tensor parallelism" in reshard("dp", {"dp": 2}).err
    run("diff", source, tmp_path / "dp", *fuse).assert_refused("does not record its TP degree")


def test_a_removal_that_does_nothing_is_a_warning(say, written, tmp_path):
    tensors, done = written(parts(tmp_path), *say("gate -> x, y, axis=0\nx -> _\nupp -> _\nup -> _"))
    assert set(tensors) == {"x", "y"}
    temporary, misspelt = done.err.splitlines()
    assert "line 2: does nothing, because 'x' is made by a statement" in temporary
    assert "line 3: does nothing" in misspelt and "did you mean 'up'" in misspelt


@pytest.mark.usefixtures("small_steps")
def test_shaping_statements_on_a_tensor_that_is_not_contiguous(run, say, written, tmp_path):
    stacked = torch.arange(3 * 8 * 6.0).reshape(6, 3, 8).permute(1, 2, 0)
    torch.save({"layers.fc1": stacked}, tmp_path / "model.pt")
    statements = say("""
        layers.fc1 -> gate, up, fused_ffn, axis=1
        gate, up -> t, axis=1, interleave=1
        t -> layers.$LAYER_ID.t, unstack=0
        layers.$LAYER_ID.t^T -> layers.$LAYER_ID.u, shape='[4, 12]'
        layers.$LAYER_ID.u -> layers.$LAYER_ID.w, pad='1:5', size=7, axis=0
    """)
    woven = torch.stack(stacked.chunk(2, 1), 2).flatten(1, 2)
    expected = {
        f"layers.{n}.w": torch.nn.functional.pad(woven[n].T.reshape(4, 12), (0, 0, 1, 2)) for n in range(3)
    }
    assert samples.described(written(tmp_path / "model.pt", *statements)[0]) == samples.described(expected)
    other = samples.save_dcp(tmp_path / "dcp", expected)
    assert run("diff", tmp_path / "model.pt", other, *statements).status == 0
    layout = samples.write_layout(tmp_path, TP2)
    run("reshard", tmp_path / "model.pt", tmp_path / "cut", "--layout", layout, *statements)
    assert run("diff", tmp_path / "cut", other).status == 0


@pytest.mark.usefixtures("small_steps")
@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_long_interleavings_stream_as_a_few_moves(say, written, tmp_path, monkeypatch, axis, length):
    counts = []
    monkeypatch.setattr(jobs, "coalesced", lambda moves: counts.append(len(few := coalesced(moves))) or few)
    a, b = torch.arange(2 * 210 * 6.0).reshape(2, 210, 2, 3).movedim(1, axis + 1).contiguous()
    source = samples.save_single(tmp_path / "parts.safetensors", {"a": a.clone(), "b": b.clone()})
    woven = torch.cat(
        [run for pair in zip(a.split(length, axis), b.split(length, axis), strict=True) for run in pair], axis
    )
    statements = say(f"a, b -> w, axis={axis}, interleave={length}")
    assert torch.equal(written(source, *statements)[0]["w"], woven)
    apart, _ = written(
        samples.save_single(tmp_path / "w.safetensors", {"w": woven}), *statements, "--reverse"
    )
    assert torch.equal(apart["a"], a) and torch.equal(apart["b"], b)
    assert max(counts) == 2


def test_every_golden_shape_is_the_same_when_coalesced(monkeypatch):
    monkeypatch.setattr(coalescing, "_MANY", 0)
    monkeypatch.setattr(streaming, "STEP_BYTES", 24)
    for case in load_corpus([str(CHECKOUT / "cases/shapes")]).cases.values():
        if case.operation == "reshard" and not case.codes:
            with staged(case) as stage:
                made = {job.output.target.payload_key: job.path.read_bytes() for job in answer(case, stage)}
            assert made == {key: tensor.tobytes() for key, tensor in case.tensors.items()}, case.id


def dequantised(tensors, name):
    weight, scales = tensors[name].float(), tensors[f"{name}_scale_inv"]
    return (
        weight * scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[: len(weight), : weight.shape[1]]
    )


@pytest.fixture
def quantised():
    generator = torch.Generator().manual_seed(0)
    shapes = {"gate": (256, 192), "up": (256, 192), "down": (192, 256)}
    weights = {
        name: torch.randn(shape, generator=generator).to(torch.float8_e4m3fn)
        for name, shape in shapes.items()
    }
    return weights | {f"{name}_scale_inv": torch.rand(2, 2, generator=generator) for name in shapes}


def test_converted_fp8_weights_dequantise_as_before(run, say, written, tmp_path, quantised):
    source = samples.save_single(tmp_path / "fp8.safetensors", quantised)
    statements = say("gate, up -> fused, fused_ffn, axis=0, dst_tp=2\ndown^T -> v")
    made, _ = written(source, *statements, *say(SCALES, "companions"))
    gate, up, down = (dequantised(quantised, name) for name in ("gate", "up", "down"))
    assert torch.equal(dequantised(made, "fused"), torch.cat([gate[:128], up[:128], gate[128:], up[128:]]))
    assert torch.equal(dequantised(made, "v"), down.T)
    for scales, status in ((made["v_scale_inv"], 0), (quantised["down_scale_inv"], 1)):
        other = samples.save_single(tmp_path / "other.safetensors", made | {"v_scale_inv": scales})
        assert run("diff", source, other, *statements, *say(SCALES, "companions")).status == status


def test_a_layout_cuts_companions_with_their_weight_or_refuses(run, say, tmp_path, quantised):
    source = samples.save_single(tmp_path / "fp8.safetensors", quantised)

    def reshard(name, **change):
        layout = samples.write_layout(
            tmp_path, {**TP2, "shard": [{"match": "down", "dims": {"tp": 0}, **change}]}
        )
        return run("reshard", source, tmp_path / name, "--layout", layout, *say(SCALES, "companions"))

    reshard("halves").assert_refused("'down' cannot be cut at 96 along axis 0", "128 would do")
    assert reshard("blocks", pad_to=256).status == 0
    stored = load_file(tmp_path / "blocks/rank-00001.safetensors")
    assert torch.equal(stored["down_scale_inv"], quantised["down_scale_inv"][1:])
    assert run("diff", source, tmp_path / "blocks").status == 0


@pytest.mark.parametrize(
    "rules", [{"shard": [{**TP2["shard"][0], "sections": [2, 2]}]}, {"flat": [{"match": "*", "over": "tp"}]}]
)
def test_moments_and_shared_tensors_follow_sections_and_flat_ranges(run, say, tmp_path, rules):
    tensors = {
        "w": torch.randn(4, 3),
        "w.m": torch.randn(4, 3),
        "w.v": torch.randn(4, 3),
        "w.step": torch.tensor(7.0),
    }
    source = samples.save_single(tmp_path / "adam.safetensors", tensors)
    text = "".join(f'[[companions]]\nof = "*"\nname = "*.{name}"\n' for name in ("m", "v", "step", "typo"))
    layout = samples.write_layout(tmp_path, {"mesh": {"tp": 2}, **rules})
    done = run("reshard", source, tmp_path / "out", "--layout", layout, *say(text, "companions"))
    assert "no tensor '*' has a '*.typo'" in done.err
    places = {name: [] for name in tensors}
    for each in samples.fragments(tmp_path / "out"):
        places[each["logical_tensor_id"]].append(
            (each["shard_file_id"], each["element_offset"], each.get("flat_range"))
        )
    assert places["w"] == places["w.m"] == places["w.v"] and len(places["w.step"]) == 2
    assert run("diff", source, tmp_path / "out").status == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "companions"),
        (SCALES.replace("per", "pre"), "pre"),
        (SCALES.replace('"*"', '"w"'), "of"),
        (SCALES.replace("128, ", "64, "), "which makes it"),
    ],
)
def test_a_mistake_in_the_companions_is_named(run, say, tmp_path, quantised, text, words):
    source = samples.save_single(tmp_path / "fp8.safetensors", quantised)
    run("reshard", source, tmp_path / "out", *say(text, "companions")).assert_refused(words)
