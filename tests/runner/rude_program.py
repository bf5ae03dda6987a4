"""A program that breaks the protocol in the way that the case's tensor is named for."""

import json
import sys
from pathlib import Path

LINES = {
    "garbage": "Loading checkpoint...",
    "array": "[1, 2]",
    "bad_status": '{"status": "fine"}',
    "no_result": '{"status": "ok"}',
    "bad_result": '{"status": "ok"}',
    "two_lines": '{"status": "unsupported"}\n{"status": "refused"}',
    "errors": '{"status": "error", "message": "caught it"}',
    "declines": '{"status": "unsupported", "message": "not today", "unknown": 1}',
    "refuses": '{"status": "refused"}\r',
}

for line in sys.stdin:
    message = json.loads(line)
    if message["op"] == "hello":
        print(
            '{"protocol": 1, "name": "rude", "version": "2", "operations": ["reshard"], "new": 1}', flush=True
        )
        continue
    name = json.loads(Path(message["input"], "request.json").read_text())["fragments"][0]["logical_tensor_id"]
    if name == "bad_result":
        Path(message["output"], "result.safetensors").write_bytes(b"not tensors")
    sys.stdout.write(LINES[name] + "\n")
    sys.stdout.flush()
