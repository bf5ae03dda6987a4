"""E8M0, F4 and the fnuz kinds, in files that safetensors and torch wrote."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode

from shardcheck.corpus.discovery import case_folders, load_folder
from shardcheck.impls.reference import Reference
from tests.checkpoints import samples
from tests.helpers import CHECKOUT, outcomes

DTYPES = ("float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2")
BYTES = torch.arange(256, dtype=torch.uint8).reshape(8, 32)
COLUMNS = {"mesh": {"tp": 3}, "shard": [{"match": "*", "dims": {"tp": 1}}]}


def model(data=BYTES):
    return {dtype: data.clone().view(getattr(torch, dtype)) for dtype in DTYPES}


def saved(path, tensors):
    save_file(tensors, path)
    return path


def test_every_format_holds_the_same_and_the_libraries_read_ours(run, tmp_path):
    source = saved(tmp_path / "a.safetensors", model())
    torch.save(model(), tmp_path / "a.pt")
    assert run("diff", source, tmp_path / "a.pt").status == 0
    digested = run("digest", source, "--json").json["tensors"]
    assert {name: (t["dtype"], t["shape"]) for name, t in digested.items()} == {
        d: (d, [8, 32]) for d in DTYPES
    }
    layout = samples.write_layout(tmp_path, COLUMNS)
    for to in ("shardcheck", "dcp", "hf"):
        assert run("reshard", source, tmp_path / to, "--to", to, "--layout", layout).status == 0
        assert run("diff", tmp_path / "a.pt", tmp_path / to).status == 0
    whole, last = (
        load_file(tmp_path / "hf/model.safetensors"),
        load_file(tmp_path / "shardcheck/rank-00002.safetensors"),
    )
    for dtype in DTYPES:
        assert whole[dtype].dtype == last[dtype].dtype == getattr(torch, dtype)
        assert torch.equal(whole[dtype].view(torch.uint8), BYTES)
        assert torch.equal(last[dtype].view(torch.uint8), BYTES[:, 22:])


def test_dcp_loads_ours_and_we_read_its(run, tmp_path):
    tensors = model()
    try:
        tensors["float4_e2m1fn_x2"].T.contiguous()
    except RuntimeError:
        # This torch cannot copy it, and so DCP cannot hold it.
        del tensors["float4_e2m1fn_x2"]
    source = saved(tmp_path / "a.safetensors", tensors)
    assert run("diff", source, samples.save_dcp(tmp_path / "theirs", tensors)).status == 0
    run(
        "reshard",
        source,
        tmp_path / "ours",
        "--to",
        "dcp",
        "--layout",
        samples.write_layout(tmp_path, COLUMNS),
    )
    blank = {name: tensor for name, tensor in model(torch.zeros_like(BYTES)).items() if name in tensors}
    assert samples.described(samples.load_dcp(tmp_path / "ours", blank)) == samples.described(tensors)


def test_a_difference_is_told_in_values(run, tmp_path):
    changed = BYTES.clone()
    # From 0x47 to 0x57.
    changed[2, 7] += 16
    paths = saved(tmp_path / "a.safetensors", model()), saved(tmp_path / "b.safetensors", model(changed))
    different = run("diff", *paths, "--json").json["different"]
    assert different.keys() == set(DTYPES)
    pairs, exponents = (different[dtype]["values"] for dtype in ("float4_e2m1fn_x2", "float8_e8m0fnu"))
    assert (pairs["elements"], pairs["different"]) == (512, 1)
    assert pairs["first"] == {"index": [2, 15], "a": "2.0", "b": "3.0"}
    assert exponents["max_absolute"] == 2.0 ** (0x57 - 127) - 2.0 ** (0x47 - 127)
    assert run("diff", *paths, "--atol", "0.5", "--json").json["tolerated"].keys() == {"float8_e8m0fnu"}


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_same_bytes_under_another_dtype_are_not_equal(run, tmp_path, dtype):
    plain = saved(tmp_path / "b.safetensors", {dtype: BYTES})
    done = run("diff", saved(tmp_path / "a.safetensors", {dtype: model()[dtype]}), plain, "--atol", "1e30")
    assert done.status == 1 and "read as another dtype" in done.out


@pytest.mark.parametrize("statement", ["w^T -> v", "w -> v, dtype='float32'", "w, w -> v, stack=2"])
def test_pairs_are_neither_cast_nor_turned(run, tmp_path, statement):
    source = saved(tmp_path / "a.safetensors", {"w": model()["float4_e2m1fn_x2"]})
    (tmp_path / "map.txt").write_text(statement)
    run("reshard", source, tmp_path / "out", "--statements", tmp_path / "map.txt").assert_refused(
        "line 1", "'w'"
    )


def test_rows_that_end_within_a_byte_are_refused(run, tmp_path):
    header = json.dumps({"w": {"dtype": "F4", "shape": [2, 3], "data_offsets": [0, 3]}}).encode()
    (tmp_path / "a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"abc")
    run("digest", tmp_path / "a.safetensors").assert_refused("'w' is F4 [2, 3]")


class OnlyViews(TorchDispatchMode):
    """Older versions of torch have the dtype of 4-bit pairs, but no kernels for it."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if getattr(result, "dtype", None) == torch.float4_e2m1fn_x2:
            assert function.is_view or "empty" in function.name(), function
        return result


def test_the_reference_needs_no_kernel_for_pairs():
    folders = [folder for folder in case_folders(CHECKOUT / "cases/dtypes") if "narrow" in folder.name]
    cases = [case for folder in folders for case in load_folder(folder)]
    with OnlyViews():
        judged = outcomes(Reference, cases)
    assert [outcome.verdict for outcome in judged.values()] == ["pass"] * 8
