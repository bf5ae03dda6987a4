"""The place that a user names, and the files that have been opened there."""

import re
from functools import reduce
from operator import truediv
from pathlib import Path

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.local import LocalPath, refuse_url
from shardcheck.checkpoints.storage.locations import Location
from shardcheck.checkpoints.storage.remote import remote_path
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.reference.validation import check_file_name


def locate(path: str | Path) -> Location:
    """The one place that chooses a kind of storage."""
    if remote := remote_path(str(path)):
        return remote
    refuse_url(path, "read local paths, s3://, gs:// and hf://")
    return LocalPath(Path(path))


class SourceFolder:
    """What the user named: a folder, or one file in `root`. Links are followed."""

    def __init__(self, path: Location, names: list[str] | None = None) -> None:
        """`names` are files beside the file `path` that belong with it."""
        if (kind := path.kind()) == "missing":
            raise Refusal(f"{path}: no such file or folder", "missing_file")
        self.path = path
        self.is_folder = kind == "folder"
        self.root = path if self.is_folder else path.parent
        self.names = names or self._list()
        self.files: dict[str, SourceFile] = {}

    def matching(self, pattern: str) -> list[str]:
        """The names that a regular expression matches in full."""
        return [name for name in self.names if re.fullmatch(pattern, name, re.DOTALL)]

    def file(self, name: str) -> SourceFile:
        """`name` may come from an index, so it must be bare. Raises `Refusal`."""
        if name not in self.files:
            if name not in self.names:
                with naming(self.path):
                    check_file_name(name)
            self.files[name] = SourceFile(self.root / name)
        return self.files[name]

    def file_below(self, *names: str) -> SourceFile:
        """A file in a subfolder. Likewise, each name must be bare."""
        if (key := "/".join(names)) not in self.files:
            with naming(self.path):
                for name in names:
                    check_file_name(name)
            self.files[key] = SourceFile(reduce(truediv, names, self.root))
        return self.files[key]

    def subfolder(self, name: str) -> None:
        """Go on in a subfolder, for formats whose top folder only points to one."""
        with naming(self.path):
            check_file_name(name)
        if (self.root / name).kind() != "folder":
            raise Refusal(f"{self.root / name}: is missing", "missing_file")
        self.files = {f"../{key}": file for key, file in self.files.items()}
        self.root = self.root / name
        self.names = self._list()

    def check_unchanged(self) -> None:
        for file in self.files.values():
            file.check_unchanged()

    def _list(self) -> list[str]:
        return self.root.names() if self.is_folder else [self.path.name]
