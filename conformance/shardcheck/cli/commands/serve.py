"""The command `serve`, which puts an implementation behind the protocol."""

import click

app = click.Group()


@app.command(epilog="IMPL is as for pytest's --impl.")
@click.argument("impl")
def serve(impl: str) -> None:
    """Speak the protocol on stdin and stdout for a Python implementation."""
    from shardcheck.runner import serving

    serving.serve(impl)
