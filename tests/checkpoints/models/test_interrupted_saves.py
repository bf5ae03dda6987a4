"""`diff` on the sources of the built-in cases whose last file or marker was never written."""

import pytest

from shardcheck.authoring.models.making import made_whole
from shardcheck.corpus.discovery import load_corpus
from shardcheck.corpus.staging import stage_in
from tests.helpers import CHECKOUT

CASES = load_corpus([CHECKOUT / "cases/interrupted"]).cases


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.codes])
def test_it_is_never_equal_to_the_whole_save(name, run, tmp_path_factory):
    whole, unfinished = (
        stage_in(tmp_path_factory.mktemp("case"), made_whole(CASES[each])).input
        for each in (CASES[name].twin, name)
    )
    for options in ([], ["--as-model", "--config", whole / "model"]):
        done = run("diff", whole / "checkpoint", unfinished / "checkpoint", *options)
        # Two folders can still be read, so their faults are listed.
        is_readable = name.endswith("no-index") or (name.endswith("from-vllm-no-last-file") and not options)
        assert done.status == (1 if is_readable else 2), done.out + done.err


def test_the_save_of_an_early_verl_is_read_once_it_is_marked(run, saved):
    (marker := (folder := saved("llama", "verl-fsdp:world=2")) / "fsdp_config.json").unlink()
    run("digest", folder).assert_refused("fsdp_config.json")
    marker.write_text("{}")
    assert run("diff", folder, saved("llama"), "--as-model").status == 0


def test_a_reshard_of_megatrons_save_is_a_finished_one(run, saved, tmp_path):
    source = saved("llama", "megatron-dist:tp=2")
    assert run("reshard", source, tmp_path / "out", "--to", "dcp").status == 0
    assert run("digest", tmp_path / "out").status == 0
