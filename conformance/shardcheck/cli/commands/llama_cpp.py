"""The command that builds the program around llama.cpp's loader."""

import click

from shardcheck.cli.terminal import say

app = click.Group()


@app.command()
def setup_llama_cpp() -> None:
    """Build the program behind --impl=llama-cpp.

    Uses the llama.cpp in LLAMA_CPP_PREFIX or the usual prefixes, and installs what is missing from
    conda-forge into your cache folder.
    """
    from shardcheck.impls.llama_cpp import set_up

    say(f"--impl=llama-cpp is ready: {set_up(say)}")
