"""One module for each format. A new module here is found by itself, and must be a `Reader`."""

import importlib
import pkgutil
from typing import Protocol, cast

from shardcheck.checkpoints.contents import Contents
from shardcheck.checkpoints.source import Source
from shardcheck.contract.errors import Refusal


class Reader(Protocol):
    # As reports name the format.
    NAME: str
    # What it reads, for the message when nothing fits.
    LOOKS_FOR: str
    # The lowest is asked first. Formats with a telling file come before those that take any weights.
    ORDER: int

    def detect(self, source: Source) -> bool:
        """Whether it is meant to be this format, whole or not, so that `read` can say what is wrong."""

    def read(self, source: Source) -> Contents:
        """Reads metadata only, and opens files only through `source`. Raises `Refusal`."""


def reader_for(source: Source) -> Reader:
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    readers = sorted((cast(Reader, module) for module in modules), key=lambda reader: reader.ORDER)
    for reader in readers:
        if reader.detect(source):
            return reader
    expected = "; ".join(reader.LOOKS_FOR for reader in readers)
    raise Refusal(f"{source.path}: is not a checkpoint. Expected one of: {expected}", "missing_file")
