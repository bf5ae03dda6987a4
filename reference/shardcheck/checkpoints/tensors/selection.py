"""What --only, --ignore and --strip-prefix choose."""

import fnmatch
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import PurePosixPath

from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import InputError


@dataclass(frozen=True)
class Selection:
    only: Sequence[str] = ()
    ignore: Sequence[str] = ()
    prefixes: Sequence[str] = ()
    # The places in `prefixes` of those that stay on this side of a diff.
    kept: frozenset[int] = field(default=frozenset(), kw_only=True)
    # The options that have met a name so far, each with its text.
    _used: set[tuple[str, str]] = field(default_factory=set, kw_only=True)

    def stripped(self, name: str) -> str:
        for place, prefix in enumerate(self.prefixes):
            if name.startswith(prefix) and name != prefix and place not in self.kept:
                self._used.add(("--strip-prefix", prefix))
                name = name.removeprefix(prefix)
        return name

    def for_sides(self, *sides: Collection[str]) -> list["Selection"]:
        """For a diff of these names. A side keeps a prefix if more of them then meet the other side's."""

        def meeting(choice: list[Selection]) -> int:
            a, b = ({*map(each.stripped, names)} for each, names in zip(choice, sides, strict=True))
            return len(a & b)

        best = [self, self]
        for place in range(len(self.prefixes)):
            a, b = (replace(each, kept=each.kept | {place}) for each in best)
            best = max(best, [a, best[1]], [best[0], b], key=meeting)
        return best

    def without(self, glob: str) -> "Selection":
        """Also ignoring this, whether or not it is there."""
        self._used.add(("--ignore", glob))
        return replace(self, ignore=(*self.ignore, glob))

    def ignores(self, path: str, by_suffix: bool = False) -> bool:
        """Whether a file or folder is to stay unopened. For `by_suffix`, see `_matches`."""
        return self._matches("--ignore", self.ignore, *(([], [path]) if by_suffix else ([path], [])))

    def keeps(self, name: str, aliases: Sequence[str] = (), files: Sequence[str] = ()) -> bool:
        names = [name, self.stripped(name), *aliases]
        if not (self.only or self.ignore):
            return True
        wanted = not self.only or self._matches("--only", self.only, names, files)
        return not self._matches("--ignore", self.ignore, names, files) and wanted

    def mentioned(self, files: Sequence[str]) -> list[str]:
        """For each glob, one of these that it matches. A part may have thousands, and as many tensors."""
        found = ((file for file in files if _names_file(glob, file)) for glob in (*self.only, *self.ignore))
        return [file for each in found for file in islice(each, 1)]

    def lacked(self, names: Collection[str]) -> list[str]:
        """The prefixes that these do not lose. The other side of a diff may, and then a glob has them too."""
        return [
            prefix
            for place, prefix in enumerate(self.prefixes)
            if place in self.kept or not any(name.startswith(prefix) for name in names)
        ]

    def new_names(self, names: Iterable[str], origin: object) -> dict[str, str]:
        old: dict[str, str] = {}
        for name in names:
            if (other := old.setdefault(new := self.stripped(name), name)) != name:
                raise InputError(f"{origin}: --strip-prefix would name both {other!r} and {name!r} {new!r}")
        return {name: new for new, name in old.items()}

    def view(self, checkpoint: Checkpoint, keep: Callable[[str], bool] = bool) -> Checkpoint:
        """Its tensors and entries under their new names, to plan with. Verify the checkpoint itself."""
        extras, origin = checkpoint.extras, checkpoint.source.path
        tensors = self.new_names(filter(keep, checkpoint.tensors), origin)
        entries = self.new_names(filter(self.keeps, extras.entries), origin)
        paths = {new: extras.key_paths.get(old) for old, new in (entries | tensors).items()}
        side_files = {name: blob for name, blob in extras.side_files.items() if not self.ignores(name)}
        left = [f"the entry {name!r}" for name in extras.entries if name not in entries]
        left += [f"the file {name!r}" for name in extras.side_files if name not in side_files]
        return replace(
            checkpoint,
            tensors={new: checkpoint.tensors[old] for old, new in tensors.items()},
            extras=replace(
                extras,
                entries={new: extras.entries[old] for old, new in entries.items()},
                flattened={tensors[old]: axes for old, axes in extras.flattened.items() if old in tensors},
                side_files=side_files,
                left_behind=[*left, *extras.left_behind],
                key_paths={new: _end_of(path, new) for new, path in paths.items() if path},
            ),
        )

    def former_names(self, names: Collection[str]) -> Callable[[str], str]:
        """Undoes the stripping of these, also for what statements made of them."""
        # Of two that would clash, one that is not kept does not count.
        known = {self.stripped(name): name for name in sorted(names, key=self.keeps)}
        usual = "".join(prefix for prefix in self.prefixes if prefix not in self.lacked(names))
        return lambda name: known.get(name, usual + name)

    def check_used(self) -> None:
        """A misspelt --only would leave out what it was meant to choose."""
        for glob in self.only:
            if ("--only", glob) not in self._used:
                raise InputError(f"--only: {glob!r} matches no tensor, value or part")
        for option, texts in (("--ignore", self.ignore), ("--strip-prefix", self.prefixes)):
            for text in texts:
                if (option, text) not in self._used:
                    warnings.warn(f"{option}: {text!r} matches nothing", stacklevel=1)

    def _matches(self, option: str, globs: Sequence[str], names: Sequence[str], files: Sequence[str]) -> bool:
        """For `files`, a glob must spell the suffix: `model.*` means tensors, not model.safetensors."""
        found = {
            (option, glob)
            for glob in globs
            if any(map(_matcher(glob), names)) or any(_names_file(glob, file) for file in files)
        }
        self._used.update(found)
        return bool(found)


def _names_file(glob: str, file: str) -> bool:
    return bool(_matcher(glob)(file)) and glob.endswith(PurePosixPath(file).suffix)


@cache
def _matcher(glob: str) -> Callable[[str], object]:
    """A glob also matches its own text, and whatever lies inside a part that it matches."""
    glob = glob.removeprefix("./").rstrip("/")
    return re.compile(
        rf"{fnmatch.translate(glob)}|{fnmatch.translate(glob + '/*')}|{re.escape(glob)}\Z"
    ).match


def _end_of(path: tuple[str | int, ...], name: str) -> tuple[str | int, ...]:
    """What is left of a place in a nested state dict once its name has lost a prefix."""
    extra = len(".".join(map(str, path))) - len(name)
    while extra > 0 and len(path) > 1 and extra > len(str(path[0])):
        extra, path = extra - len(str(path[0])) - 1, path[1:]
    return (str(path[0])[max(extra, 0) :], *path[1:])
