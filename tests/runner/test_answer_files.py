"""What `--impl-keep` reads of an answer."""

import pytest

from shardcheck.contract.protocol import Reply
from shardcheck.runner.answer_files import written


@pytest.mark.parametrize(("path", "name"), [("mine", "mine/w.bin"), ("mine/w.bin", "w.bin")])
def test_an_answer_outside_the_output_folder(tmp_path, path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/w.bin").write_bytes(b"w")
    assert written(tmp_path / "output", Reply("ok", facts={"path": str(tmp_path / path)})) == {name: b"w"}


def test_a_huge_file_is_named_instead(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**30)
    assert written(tmp_path, Reply("ok")) == {"not-kept.txt": b"Too large, or not readable:\nhuge\n"}
