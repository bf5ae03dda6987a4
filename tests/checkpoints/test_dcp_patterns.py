"""A record that is read by its likeness to another gets the same checks as one that is parsed."""

import torch

from shardcheck.commands.digest import digest
from shardcheck.contract.errors import Refusal
from shardcheck.opening.formats import open_checkpoint
from shardcheck.systems.dcp.patterns import Pattern
from tests.checkpoints import samples


def outcome(folder):
    try:
        return digest(open_checkpoint(folder))["digest"]
    except Refusal as refusal:
        return refusal.message


def test_damage_anywhere_in_a_later_record_has_the_same_outcome(tmp_path, monkeypatch):
    folder = samples.save_dcp(tmp_path / "dcp", {"a": torch.arange(8.0), "b": -torch.arange(8.0)}, ranks=1)
    data, read, answers = (file := folder / "__0_0.distcp").read_bytes(), Pattern.read, []
    monkeypatch.setattr(Pattern, "read", lambda *given: answers.append(read(*given)) or answers[-1])
    assert outcome(folder).startswith("sha256:")
    assert [answer.shape for answer in answers] == [(8,)]
    outcomes = set()
    for place in range(len(data) // 2, len(data), 13):
        file.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        with monkeypatch.context() as parsing:
            parsing.setattr(Pattern, "of", lambda *_: None)
            parsed = outcome(folder)
        assert outcome(folder) == parsed
        outcomes.add(parsed)
    assert any("its checksum is" in each for each in outcomes)
