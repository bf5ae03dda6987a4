import json
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from safetensors.torch import load

from shardcheck.runner.clients import Limits, connect
from tests.helpers import cli


@pytest.fixture(scope="session")
def set_up():
    done = cli("setup-llama-cpp")
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="session")
def worker(set_up):
    with closing(connect("llama-cpp", Limits(timeout=300))) as client:
        yield client


@pytest.fixture
def ask(worker, tmp_path):
    """The reply to a request about an adapter's bytes, and the answer's tensors."""

    def ask(adapter, **fields):
        request = {"operation": "load_adapter", "container": "gguf", "file": "adapter.gguf", **fields}
        (tmp_path / "adapter.gguf").write_bytes(adapter)
        (tmp_path / "request.json").write_text(json.dumps(request))
        with tempfile.TemporaryDirectory(dir=tmp_path) as output:
            reply = worker.ask("load_adapter", tmp_path, Path(output))
            return reply, load(
                Path(output, "result.safetensors").read_bytes()
            ) if reply.status == "ok" else {}

    return ask


@pytest.fixture
def loaded(ask):
    def loaded(adapter, **fields):
        reply, tensors = ask(adapter, **fields)
        assert reply.status == "ok", reply.message
        return tensors

    return loaded
