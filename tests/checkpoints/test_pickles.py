"""Whatever a pickle names is carried and compared, and never run."""

import argparse
import collections
import dataclasses
import datetime
import enum
import io
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from shardcheck.checkpoints.files.values import value_texts
from shardcheck.opening.formats import open_checkpoint
from tests.checkpoints import samples
from tests.checkpoints.samples import described

WEIGHTS = {"w": torch.ones(2)}


class Mode(enum.Enum):
    A, B = 0, 1


@dataclasses.dataclass
class Outer:
    @dataclasses.dataclass(slots=True)
    class Inner:
        n: int

    n: int


class Tagged(list):
    pass


class Calls:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def owned(n):
    owner = argparse.Namespace(n=n)
    owner.child = argparse.Namespace(owner=owner)
    return owner


# Each gives two values that differ, for 0 and 1.
VALUES = {
    "namespace": lambda n: argparse.Namespace(lr=n, dtype=torch.bfloat16, inner=Outer(3)),
    "path": lambda n: Path(f"/data/{n}"),
    "counter": lambda n: collections.Counter({3: 1 + n}),
    "defaultdict": lambda n: collections.defaultdict(list, a=[n]),
    "bytes": lambda n: bytes([255, n]) * 200,
    "bytearray": lambda n: bytearray([n]),
    "buffer": lambda n: io.BytesIO(bytes([n])),
    "array": lambda n: np.arange(700, dtype="uint32") + (np.arange(700) == 400).astype("uint32") * n,
    "array's dtype": lambda n: np.zeros(2, ["int32", "float32"][n]),
    "numpy number": lambda n: np.float64(0.1 + n * 1e-16),
    "enum": Mode,
    "nested class": Outer.Inner,
    "class": lambda n: [Outer, Outer.Inner][n],
    "same fields": lambda n: [Outer(1), argparse.Namespace(n=1)][n],
    "list's subclass": lambda n: Tagged([n]),
    "deque": lambda n: collections.deque([n], 5),
    "date": lambda n: datetime.date(2020, 1, 1 + n),
    "dtype": lambda n: [torch.float16, "float16"][n],
    "size": lambda n: torch.Size([2, n]),
    "set": lambda n: {"a", n},
    "zero": lambda n: [0.0, -0.0][n],
    "truth": lambda n: [1, True][n],
    "complex": lambda n: complex(1, n),
    "huge": lambda n: 10**5000 + n,
    "cycle": owned,
}


def saved(path, state, **options):
    torch.save(state, path, **options)
    return path


def texts(path):
    return value_texts(open_checkpoint(path).extras)


@pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)
def test_a_value_is_equal_only_to_itself_in_any_format(tmp_path, make):
    first, second = (texts(saved(tmp_path / f"{n}.pt", {**WEIGHTS, "v": make(n)})) for n in range(2))
    assert first != second
    assert first == texts(samples.save_dcp(tmp_path / "dcp", {**WEIGHTS, "v": make(0)}, 1))
    assert not any(text.startswith("sha256:") for text in first.values())


@pytest.mark.parametrize("protocol", [2, 4])
def test_torch_loads_the_values_that_we_carry(run, tmp_path, protocol):
    values = {name: make(1) for name, make in VALUES.items() if name not in ("counter", "defaultdict")}
    path = saved(tmp_path / "a.pt", {**WEIGHTS, **values}, pickle_protocol=protocol)
    assert run("reshard", path, tmp_path / "dcp", "--to", "dcp", "--json").json["left_behind"] == []
    loaded = samples.load_dcp(tmp_path / "dcp", dict.fromkeys(values))
    assert {name: type(value) for name, value in loaded.items()} == {n: type(v) for n, v in values.items()}
    cycle = loaded.pop("cycle")
    assert cycle.child.owner is cycle
    assert loaded.pop("buffer").getvalue() == b"\x01"
    for name, value in loaded.items():
        assert np.all(value == values[name]), name


def test_an_objects_attributes_have_names_of_their_own(tmp_path):
    args = argparse.Namespace(lr=np.float64(0.5), mode=Mode.B)
    assert texts(saved(tmp_path / "training_args.bin", args)) == {
        "__class__": "argparse.Namespace",
        "lr": "numpy.float64(0.5)",
        "mode": f"{__name__}.Mode(1)",
    }


def test_tensors_inside_an_entry_of_dcp_count_by_their_content(tmp_path):
    values = [torch.eye(2).flip(0).cumsum(0).T, torch.tensor([[0.0, 1], [1, 1]]), torch.ones(2, 2)]
    a, same, other = (
        texts(samples.save_dcp(tmp_path / str(n), {"v": (value,)}, 1)) for n, value in enumerate(values)
    )
    assert a == same != other


def test_a_call_is_not_made(run, tmp_path):
    path = saved(tmp_path / "a.pt", {**WEIGHTS, "hook": Calls(tmp_path / "ran")})
    assert run("reshard", path, tmp_path / "ours").status == 0
    assert texts(tmp_path / "ours")["hook"].startswith("posix.mkdir(")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("state", "names"),
    [
        (torch.ones(2), ["value"]),
        ([torch.ones(2), (3, torch.ones(2))], ["0", "1.1"]),
        ({"state": collections.defaultdict(dict, {0: WEIGHTS})}, ["state.0.w"]),
    ],
)
def test_any_nesting_of_tensors_is_read(run, tmp_path, state, names):
    done = run("digest", saved(tmp_path / "a.pt", state), "--json")
    assert done.json["tensors"] == described(dict.fromkeys(names, torch.ones(2)))


class Scaled(torch.Tensor):
    pass


HIDING = {
    "torch.nn.modules.linear.Linear": lambda: torch.nn.Linear(2, 2),
    "argparse.Namespace": lambda: argparse.Namespace(w=torch.ones(2)),
    "_rebuild_sparse_tensor": lambda: torch.eye(2).to_sparse(),
    "_rebuild_meta_tensor": lambda: torch.ones(2, device="meta"),
    "Scaled": lambda: torch.ones(2).as_subclass(Scaled),
    "storage": lambda: torch.ones(2, dtype=torch.uint8).untyped_storage(),
    "set": lambda: {torch.ones(2)},
}


@pytest.mark.parametrize("kind", HIDING)
def test_what_hides_a_tensor_is_refused_by_name(run, tmp_path, kind):
    run("digest", saved(tmp_path / "a.pt", {**WEIGHTS, "x": HIDING[kind]()})).assert_refused("'x'", kind)


def trainer():
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.AdamW([{"params": [model.weight]}, {"params": [model.bias], "weight_decay": 0}])
    return {
        "model": model,
        "optimizer": optimizer,
        "lr": torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5]),
    }


def train(parts, steps):
    for _ in range(steps):
        parts["optimizer"].zero_grad()
        parts["model"](torch.ones(3)).square().sum().backward()
        parts["optimizer"].step()
        parts["lr"].step()
    return {name: part.state_dict() for name, part in parts.items()}


def test_training_resumes_from_our_copy(run, tmp_path):
    original, resumed = trainer(), trainer()
    path = saved(tmp_path / "a.pt", train(original, 3))
    run("reshard", path, tmp_path / "ours")
    run("reshard", tmp_path / "ours", tmp_path / "dcp", "--to", "dcp")
    # DCP loads into a state that is already there.
    train(resumed, 1)
    samples.load_dcp(tmp_path / "dcp", resumed)
    assert resumed["optimizer"].param_groups[0]["lr"] == pytest.approx(1e-4)
    assert described(train(resumed, 4)["model"]) == described(train(original, 4)["model"])
    dcp_to_torch_save(tmp_path / "dcp", tmp_path / "back.pt")
    groups = [torch.load(each)["optimizer"]["param_groups"] for each in (path, tmp_path / "back.pt")]
    assert groups[0] == groups[1]


@pytest.mark.parametrize("pair", [lambda v: {"a": v, "b": v}, lambda v: [v, v], lambda v: Tagged([v, v])])
def test_a_pickle_that_unfolds_without_end_is_refused(run, tmp_path, pair):
    value = torch.ones(2)
    for _ in range(40):
        value = pair(value)
    run("digest", saved(tmp_path / "a.pt", {"v": value})).assert_refused("unfolds into more than", "limit")


def test_a_dict_that_holds_itself_is_refused(run, tmp_path):
    state = dict(WEIGHTS)
    state["again"] = state
    run("digest", saved(tmp_path / "a.pt", state)).assert_refused("nested more than 100 deep")


@pytest.mark.parametrize("shapes", [[(2**20, 2**20)], [(2**27,)] * 3])
def test_a_vast_expansion_is_refused(run, tmp_path, shapes):
    path = saved(tmp_path / "a.pt", [torch.zeros(1).expand(shape) for shape in shapes])
    run("digest", path).assert_refused("expanded from 4 bytes", f"limit is {2**30}")
