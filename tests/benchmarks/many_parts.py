"""How the time of a diff grows with the parts of a folder: python -m tests.benchmarks.many_parts"""

import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.commands.diff.comparison import diff

KINDS = {
    "subfolders": "part{number}/model.safetensors",
    "loose files": "part{number}x.safetensors",
    "one series": "model.fp16-{number:05}-of-{count:05}.safetensors",
}


def seconds(pattern, count):
    """Of processor time."""
    with tempfile.TemporaryDirectory() as root:
        for number in range(count + 1):
            path = Path(root, pattern.format(number=number, count=count) if number else "model.safetensors")
            path.parent.mkdir(exist_ok=True)
            save_file({f"w{number}.{each}": np.ones(2) for each in range(3)}, path)
            path.with_name("config.json").write_text('{"model_type": "llama"}')
        start = time.process_time()
        assert diff(root, root, selection=Selection(ignore=["w0.0"]))["equal"]
        return time.process_time() - start


if __name__ == "__main__":
    for kind, pattern in KINDS.items():
        few, many = seconds(pattern, 500), seconds(pattern, 2000)
        print(f"{kind:12} 500 parts {few:.1f} s, 2,000 parts {many:.1f} s: {many / few:.1f} times as long")
