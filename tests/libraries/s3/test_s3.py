"""The commands and their reading against a real S3 server."""

import contextlib
import json
import socket
import socketserver
import threading

import pytest
import torch

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import locate
from shardcheck.checkpoints.storage.signed import SignedRanges
from tests.checkpoints import samples
from tests.checkpoints.samples import described, model
from tests.helpers import cli
from tests.libraries.s3 import server


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with server.running(tmp_path_factory.mktemp("weed")) as found:
        yield found


@pytest.fixture
def upload(store, tmp_path):
    def call(folder):
        place = f"{server.BUCKET}/{tmp_path.name}/a b+c"
        for path in folder.rglob("*"):
            if path.is_file():
                store[1].pipe_file(f"{place}/{path.relative_to(folder)}", path.read_bytes())
        return f"s3://{place}"

    return call


def assert_refused(done, *words):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert all(word in done.stderr for word in words), done.stderr
    assert "secret" not in done.stderr


def test_every_command_reads_a_folder(upload, tmp_path):
    folder = samples.save_dcp(tmp_path / "dcp", {**model(), "step": 3})
    (folder / "config.json").write_text("{}")
    url = upload(folder)
    assert json.loads(cli("digest", url + "/", "--json").stdout)["tensors"] == described(model())
    assert cli("reshard", url, tmp_path / "ours").returncode == 0
    assert cli("diff", url, tmp_path / "ours").returncode == 0
    assert cli("capture", url, "--out", tmp_path / "cases").returncode == 0


def test_one_file_and_a_marked_folder_are_read(store, upload, tmp_path):
    url = upload(samples.save_single(tmp_path / "hf/model.safetensors", model()).parent)
    store[1].call_s3("put_object", Bucket=server.BUCKET, Key=url.split("/", 3)[3] + "/")
    for path in (url, f"{url}/model.safetensors"):
        assert json.loads(cli("digest", path, "--json").stdout)["tensors"] == described(model())


def test_what_is_missing_is_named(store, upload, tmp_path):
    url = upload(samples.save_dcp(tmp_path / "dcp", model()))
    store[1].rm_file(f"{url}/__1_0.distcp")
    assert_refused(cli("digest", url), f"{url}/__1_0.distcp: is missing")
    for nowhere in (f"{url}/nothing", "s3://no-such-bucket/x"):
        assert_refused(cli("digest", nowhere), f"{nowhere}: no such file")


@pytest.mark.parametrize("wrong", [{"key": "another-key"}, {"secret": "another-secret"}])
def test_a_refused_key_is_no_verdict(store, upload, tmp_path, wrong):
    folder = samples.save_dcp(tmp_path / "dcp", model())
    url = upload(folder)
    done = cli("diff", folder, url, env=server.environment(store[0], **wrong))
    assert_refused(done, f"{url}: cannot be read: PermissionError")


@pytest.mark.parametrize("spoilt", [False, True])
def test_ranges_come_by_signed_urls_unless_the_server_refuses_them(upload, tmp_path, monkeypatch, spoilt):
    def noting(method, calls, suffix=""):
        return lambda *arguments, **keywords: (
            calls.append(arguments) or method(*arguments, **keywords) + suffix
        )

    path = samples.save_single(tmp_path / "hf/model.safetensors", {"w": torch.randn(2**18)})
    place, signed, plain = locate(upload(path.parent)) / path.name, [], []
    monkeypatch.setattr(SignedRanges, "_url", noting(SignedRanges._url, signed, "0" * spoilt))
    monkeypatch.setattr(place._store.system, "cat_file", noting(place._store.system.cat_file, plain, b""))
    assert b"".join(SourceFile(place).whole.blocks(400_000)) == path.read_bytes()
    assert (len(signed), len(plain)) == ((1, 3) if spoilt else (3, 0))


def test_no_signed_url_goes_round_a_proxy(store, upload, tmp_path, monkeypatch):
    place = locate(upload(samples.save_single(tmp_path / "hf/model.safetensors", model()).parent))
    (name,) = place.names()
    for variable, value in {"http_proxy": store[0], "no_proxy": "", "NO_PROXY": ""}.items():
        monkeypatch.setenv(variable, value)
    assert place._store._signed.fetch((place / name)._path, 0, 8) is None


@contextlib.contextmanager
def dropping(port, most):
    """The endpoint of a relay that hangs up on a connection once it has carried this many bytes back."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                threading.Thread(target=carry, args=(self.request, far, 2**40), daemon=True).start()
                carry(far, self.request, most)

    def carry(source, target, left):
        with contextlib.suppress(OSError):
            while left > 0 and (data := source.recv(2**14)):
                target.sendall(data)
                left -= len(data)
            target.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_address[1]}"
        relay.shutdown()


def test_a_dropped_connection_is_named_and_leaves_nothing(store, upload, tmp_path):
    url = upload(samples.save_single(tmp_path / "hf/model.safetensors", {"w": torch.ones(2**20)}).parent)
    with dropping(int(store[0].rpartition(":")[2]), 2**18) as endpoint:
        done = cli("reshard", url, tmp_path / "out", env=server.environment(endpoint))
    assert_refused(done, f"{url}/model.safetensors: cannot be read")
    assert samples.names(tmp_path) == ["hf"]
