"""A real S3 server, SeaweedFS, that listens on loopback alone. `weed` must be on the PATH."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from unittest import mock

import s3fs

KEY, SECRET, BUCKET = "testing-key", "testing-secret", "checkpoints"
_PORTS = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def environment(endpoint, key=KEY, secret=SECRET):
    """With these, a client looks nowhere else for a server or for credentials."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "FSSPEC_S3_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


@contextlib.contextmanager
def running(folder: Path):
    """Gives its endpoint, and a client that has made the bucket."""
    weed = shutil.which("weed")
    assert weed, "SeaweedFS's `weed` is not on the PATH; conda-forge's package is seaweedfs"
    ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    command = [
        *(weed, "server", "-s3", "-s3.config=s3.json", f"-dir={folder}", "-master.telemetry=false"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-master.peers=none"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=0"),
        *(f"{option}={port}" for option, port in ports.items()),
    ]
    endpoint, log = f"http://127.0.0.1:{ports['-s3.port']}", folder / "weed.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server,
    ):
        try:
            _wait_for(server, ports["-s3.port"], log)
            with mock.patch.dict(os.environ, environment(endpoint)):
                client = s3fs.S3FileSystem(
                    key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False
                )
                client.mkdir(BUCKET)
                yield endpoint, client
        finally:
            server.kill()


def _wait_for(server, port, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.2)
    raise RuntimeError(f"weed did not start:\n{log.read_text()[-3000:]}")
