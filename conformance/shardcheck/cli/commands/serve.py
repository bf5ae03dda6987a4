"""The command `serve`, which puts an implementation behind the protocol."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def serve(impl: Annotated[str, typer.Argument(help="As for pytest's --impl.")]) -> None:
    """Speak the protocol on stdin and stdout for a Python implementation."""
    from shardcheck.runner import serving

    serving.serve(impl)
