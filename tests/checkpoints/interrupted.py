"""The command line, with a signal to itself after its second write. Usage: interrupted.py SIGNAL RANK ARGS"""

import itertools
import os
import signal
import sys

from shardcheck.cli import main

name, rank = sys.argv.pop(1), sys.argv.pop(1)
pwrite, calls = os.pwrite, itertools.count()


def write_then_signal(*arguments):
    count = pwrite(*arguments)
    if next(calls) == 1 and os.environ.get("RANK", "0") == rank:
        os.kill(os.getpid(), signal.Signals[name])
    return count


os.pwrite = write_then_signal
main()
