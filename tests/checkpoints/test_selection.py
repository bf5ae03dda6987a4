"""--only, --ignore and --strip-prefix."""

import pytest
import torch
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from tests.checkpoints import samples
from tests.checkpoints.samples import described, save_files

W, HEAD = torch.arange(6.0).reshape(2, 3), torch.ones(4)
TRAINING = {"./": {"model": {"a": {"w": W}, "head": HEAD}, "optimizer": {"moment": -W, "lr": 0.1}}}
EXPORT = {"model.safetensors": {"a.w": W, "head": HEAD}}
MODEL_ONLY = ["--only", "model.*", "--strip-prefix", "model."]


@pytest.mark.parametrize(
    "options",
    [
        MODEL_ONLY,
        ["--ignore", "optimizer.*", "--strip-prefix", "model."],
        ["--only", "a.*", "--only", "head", *MODEL_ONLY[2:]],
    ],
)
def test_a_training_checkpoint_against_its_export(compare, run, tmp_path, options):
    assert not compare(TRAINING, EXPORT)["equal"]
    result = compare(TRAINING, EXPORT, *options)
    assert (result["equal"], result["identical"]) == (True, 2) and "by choice" in result["text"]
    assert list(
        compare(TRAINING, {"model.safetensors": {"a.w": -W, "head": HEAD}}, *options)["different"]
    ) == ["a.w"]
    source, wanted = save_files(tmp_path / "a", TRAINING), described(EXPORT["model.safetensors"])
    assert run("digest", source, "--json", *options).json["tensors"] == wanted
    for to in ("shardcheck", "hf", "dcp"):
        left = run("reshard", source, tmp_path / to, "--to", to, "--json", *options).json["left_behind"]
        assert left == ["the tensor 'optimizer.moment'", "the entry 'optimizer.lr'"]
        assert run("digest", tmp_path / to, "--json").json["tensors"] == wanted


def test_the_nesting_loses_the_prefix_too(run, tmp_path):
    run(
        "reshard",
        save_files(tmp_path / "a", TRAINING),
        tmp_path / "b",
        "--to",
        "dcp",
        "--strip-prefix",
        "model.",
        "--strip-prefix",
        "opti",
    )
    dcp_to_torch_save(tmp_path / "b", tmp_path / "joined.pt")
    loaded = torch.load(tmp_path / "joined.pt")
    assert sorted(loaded) == ["a", "head", "mizer"] and loaded["mizer"]["lr"] == 0.1
    assert torch.equal(loaded["a"]["w"], W)


def test_a_glob_for_tensors_does_not_hide_a_file_of_that_name(compare):
    a, b = ({"model.safetensors": {"model.w": W, "lm_head": head}} for head in (HEAD, -HEAD))
    assert list(compare(a, b, "--ignore", "model.*")["different"]) == ["lm_head"]
    assert compare(a, b, "--only", "model.*")["equal"]


def test_one_key_of_a_config_and_a_name_with_brackets(compare):
    a, b = ({"model.safetensors": {"w[0]": W * n, "v": W}, "config.json": {"n": n, "m": 1}} for n in (1, 2))
    assert not compare(a, b, "--ignore", "w[0]")["equal"]
    assert compare(a, b, "--ignore", "w[0]", "--ignore", "config.json/n")["equal"]


def test_statements_see_stripped_names_and_globs_see_their_results(compare, run, tmp_path):
    (tmp_path / "map.txt").write_text("a.w^T -> b\n")
    statements, wanted = ["--statements", tmp_path / "map.txt"], {"b": W.T, "head": HEAD}
    assert compare(TRAINING, {"model.safetensors": wanted}, *statements, *MODEL_ONLY, digests=False)["equal"]
    run(
        "reshard",
        save_files(tmp_path / "a", TRAINING),
        tmp_path / "b",
        *statements,
        "--only",
        "b",
        *MODEL_ONLY[2:],
    )
    assert run("digest", tmp_path / "b", "--json").json["tensors"] == described({"b": W.T})


def test_reshard_leaves_an_ignored_file_and_keeps_the_config(run, tmp_path):
    source = save_files(tmp_path / "a", EXPORT | {"optimizer.pt": {"m": W}, "config.json": {}})
    done = run("reshard", source, tmp_path / "b", "--to", "hf", "--only", "head", "--ignore", "optimizer.pt")
    assert "left behind: the file 'optimizer.pt'" in done.out
    assert samples.names(tmp_path / "b") == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("command", [["digest"], ["diff", "{}"], ["reshard", "{}.out"]])
def test_a_choice_that_is_a_mistake(run, tmp_path, command):
    path = samples.save_single(tmp_path / "w.safetensors", {"w": W, "module.w": -W})
    arguments = [command[0], path, *[each.format(path) for each in command[1:]]]
    run(*arguments, "--only", "w", "--only", "modlue.*").assert_refused("'modlue.*' matches no")
    run(*arguments, "--only", "typo").assert_refused()
    run(*arguments, "--ignore", "*").assert_refused()
    run(*arguments, "--strip-prefix", "module.").assert_refused("both", "'module.w'", "'w'")
    done = run(*arguments, "--ignore", "typo")
    assert done.status == 0 and "'typo' matches nothing" in done.err


def test_what_is_left_out_is_still_checked(run, tmp_path):
    source = save_files(tmp_path / "a", TRAINING)
    samples.flip_in(source, -W)
    run("digest", source, *MODEL_ONLY).assert_refused("damaged")
    run("reshard", source, tmp_path / "b", *MODEL_ONLY).assert_refused("damaged")


@pytest.mark.parametrize("only", [[], ["--only", "model.*"]])
@pytest.mark.parametrize("order", [1, -1])
def test_a_prefix_is_stripped_only_where_it_is_to_spare(compare, only, order):
    def sides(head):
        wrapped, plain = {"model.model.w": W, "model.lm_head": HEAD}, {"model.w": W, "lm_head": head}
        return [{"model.safetensors": each} for each in (wrapped, plain)][::order]

    result = compare(*sides(HEAD), "--strip-prefix", "model.", *only)
    assert (result["equal"], result["identical"]) == (True, 2)
    assert list(compare(*sides(-HEAD), "--strip-prefix", "model.", *only)["different"]) == ["lm_head"]
