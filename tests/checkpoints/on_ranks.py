"""Several commands in one start of the ranks. Usage: torchrun ... on_ranks.py FOLDER COMMANDS_AS_JSON"""

import contextlib
import io
import json
import sys
import weakref
from pathlib import Path

import torch.distributed as dist

from shardcheck.checkpoints.engine import streaming
from shardcheck.cli import main

folder, commands = Path(sys.argv[1]), json.loads(sys.argv[2])
take, made, results = streaming._take, [], []
streaming._take = lambda *arguments: made.append(count := take(*arguments)) or count
new_group, groups = dist.new_group, weakref.WeakSet()
dist.new_group = lambda **options: groups.add(group := new_group(**options)) or group
dist.init_process_group("gloo")
for command in commands:
    sys.argv[1:], out, err = command, io.StringIO(), io.StringIO()
    made.clear()
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            main()
    except SystemExit as exit:
        printed = {"out": out.getvalue(), "err": err.getvalue()}
        results.append({"status": exit.code, **printed, "made": sum(made), "groups": len(groups)})
(folder / f"rank{dist.get_rank()}.json").write_text(json.dumps(results))
dist.destroy_process_group()
