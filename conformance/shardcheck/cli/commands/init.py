"""The command `init`, which writes an implementation to start from."""

import shlex
from pathlib import Path

import click

from shardcheck.cli.terminal import say
from shardcheck.contract.errors import InputError

app = click.Group()


@app.command()
@click.argument("file", metavar="[FILE]", type=Path, default="my_impl.py")
def init(file: Path) -> None:
    """Write a working starter implementation to edit."""
    from importlib import resources

    if file.suffix != ".py":
        raise InputError(f"{file}: the name must end in .py")
    command = shlex.join(["pytest", f"--impl={file}:MyLoader"])
    starter = resources.files("shardcheck.cli").joinpath("starter.py").read_text(encoding="utf-8")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(starter)
    except FileExistsError as error:
        raise InputError(f"{file}: already exists") from error
    say(f"wrote {file}; now run: {command}")
