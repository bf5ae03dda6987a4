"""Finding every part of a checkpoint. Nothing that may hold weights is passed over."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal, TypeAlias

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.folders import SourceFolder, locate
from shardcheck.checkpoints.storage.locations import Location
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.checkpoints.tensors.selection import Selection
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.opening import formats as catalogue
from shardcheck.opening import verl_folders
from shardcheck.opening.parts import loose_weights, roles
from shardcheck.opening.parts.settings import Settings, settings_of
from shardcheck.opening.pretrained import loading_fault
from shardcheck.systems.hf import folders as hub_folders

# The model's weights, a second copy of them, a trainer's state, or a file without tensors.
Holds: TypeAlias = Literal["weights", "copy", "state", "settings"]
MAX_FILES = 100_000
MAX_DEPTH = 16
_SHOWN_FAULTS = 5


@dataclass
class Part:
    # "" for the main weights.
    name: str
    holds: Holds
    # From the top folder.
    files: list[str]
    # What its tensors' and values' names start with.
    prefix: str = ""
    checkpoints: list[Checkpoint] = field(default_factory=list)
    settings: Settings | None = None
    # The file that the settings are from.
    file: SourceFile | None = None


@dataclass
class Parts:
    found: list[Part] = field(default_factory=list)
    # Files and folders that --ignore kept shut.
    ignored: list[str] = field(default_factory=list)
    # A phrase for each thing that holds no weights and cannot be read.
    unread: list[str] = field(default_factory=list)
    # For each folder that is for transformers, by its prefix: why it would not load, or "".
    loading: dict[str, str] = field(default_factory=dict)
    # The folders, such as a critic's, that lie beside the way down to a model.
    passed: list[str] = field(default_factory=list)

    @property
    def main(self) -> Checkpoint | None:
        return next((part.checkpoints[0] for part in self.found if not part.name), None)

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [each for part in self.found for each in part.checkpoints]


def main_part(path: str | Path) -> Parts:
    """All that a digest without `parts` covers."""
    return Parts([Part("", "weights", [], "", [catalogue.open_checkpoint(path, second_models=True)])])


def open_parts(path: str | Path, selection: Selection, is_model: bool = False) -> Parts:
    """With `is_model`, verl's folders stand for the actor. Raises `Refusal` or `InputError`."""
    source = SourceFolder(locate(path))
    if not source.is_folder:
        return main_part(path)
    walk, source = _Walk(selection, is_model), verl_folders.latest_step(source)
    if is_model:
        source, walk.parts.passed = verl_folders.actor_of(source)
    walk.folder(source, "", "weights", [])
    if faults := walk.faults:
        messages = list(dict.fromkeys(faults.values()))
        causes = "; ".join(messages[:_SHOWN_FAULTS]) + "; and more" * (len(messages) > _SHOWN_FAULTS)
        options = " ".join(f"--ignore {shlex.quote(name)}" for name in faults)
        raise Refusal(f"{causes}. To go on without what cannot be read, add {options}", "corrupt_file")
    if not any(each.tensors or each.extras.entries for each in walk.parts.checkpoints):
        raise Refusal(f"{path}: holds no tensors", "missing_tensor")
    return walk.parts


class _Walk:
    def __init__(self, selection: Selection, is_model: bool) -> None:
        self.parts, self._is_model = Parts(), is_model
        # By the name that --ignore takes.
        self.faults: dict[str, str] = {}
        self._selection = selection
        self._taken: set[str] = set()
        self._seen = 0

    def folder(self, source: SourceFolder, prefix: str, holds: Holds, above: list[str]) -> None:
        """`above` has the real places of the folders that hold it."""
        rest = {name: source.root / name for name in source.names}
        self._seen += len(rest)
        if (above and self._seen > MAX_FILES) or len(above) > MAX_DEPTH:
            limit = f"more than {MAX_FILES} files, or folders more than {MAX_DEPTH} deep"
            raise InputError(f"{source.path}: the checkpoint has {limit}; leave some out with --ignore")
        main = self._main(source, prefix, holds, rest)
        components = {each.fragments[0].component_id for each in main.tensors.values()} if main else set()
        vacant = {"model", "adapter"} - {"adapter" if each == "adapter" else "model" for each in components}
        folders, weights = [], []
        for name, path in sorted(rest.items()):
            is_own = roles.OWN_WEIGHTS.get(loose_weights.stem_of(name)) in vacant
            if roles.LITTER.fullmatch(name):
                continue
            if self._selection.ignores(prefix + name, by_suffix=is_own and "." in name):
                self.parts.ignored.append(prefix + name)
            elif path.kind() == "folder":
                folders.append(name)
            elif hub_folders.is_index(name) or loose_weights.may_hold_weights(name, path):
                weights.append(name)
            else:
                self._settings(prefix, name, path)
        if not (above or main or weights):
            _check_has_models(source)
        self._taken.update(prefix + name for name in folders)
        for series, names in loose_weights.grouped(weights).items():
            self._weights(prefix, holds, series, {name: rest[name] for name in names}, vacant)
        above = [*above, source.path.real()]
        for name in folders:
            if any(PurePosixPath(place).is_relative_to(rest[name].real()) for place in above):
                self.parts.unread.append(f"{prefix}{name}, a link to a folder that holds it")
                continue
            try:
                self.folder(SourceFolder(rest[name]), f"{prefix}{name}/", _folder_holds(name, holds), above)
            except Refusal as refusal:
                self.faults[prefix + name] = refusal.message

    def _main(
        self, source: SourceFolder, prefix: str, holds: Holds, rest: dict[str, Location]
    ) -> Checkpoint | None:
        """Reads the folder's own weights, if it has any, and leaves in `rest` what else is there."""
        if self._is_model and not prefix:
            verl_folders.enter_weights(source)
        catalogue.set_aside(source, lambda name: self._selection.ignores(prefix + name, by_suffix=True))
        if (found := catalogue.format_of(source)) is None:
            return None
        main = catalogue.read_checkpoint(source, found)
        state = []
        # A comparison of models only names the training state.
        if found.read_state and (found.has_state_files or not self._is_model):
            state = [catalogue.read_checkpoint(source, found._replace(read=found.read_state))]
        # A reader may have gone on in a subfolder, and our own format may store a file under another name.
        for name in source.names if source.root != source.path else ():
            rest[f"{source.root.name}/{name}" if name in rest else name] = source.root / name
        used = {str(path) for file in source.files.values() for path in (file.path, file.path.parent)}
        used.add(str(source.root))
        files = [name for name, path in rest.items() if str(path) in used]
        for name in files:
            path = rest.pop(name)
            # Each of vLLM's replicas has a config, and may have anything else.
            if found.name == "vllm" and path.kind() == "folder":
                rest |= {
                    f"{name}/{each}": path / each for each in path.names() if str(path / each) not in used
                }
        rest |= {name: blob.file.path for name, blob in main.extras.side_files.items()}
        files = [prefix + name for name in files if name not in main.extras.side_files]
        self.parts.found.append(Part(prefix.removesuffix("/"), holds, files, prefix, [main]))
        if holds == "weights" and (fault := loading_fault(main)) is not None:
            self.parts.loading[prefix] = fault
        if found.read_state:
            self._add(Part(f"{prefix}optimizer", "state", files, f"{prefix}optimizer/", state))
        return main

    def _weights(
        self, prefix: str, holds: Holds, series: str, paths: Mapping[str, Location], vacant: set[str]
    ) -> None:
        """`vacant` has the components that the folder's own weights still lack."""
        files, stem = [prefix + name for name in paths], loose_weights.stem_of(series)
        if all(map(hub_folders.is_index, paths)):
            self.parts.unread += [f"{file}, an index with no files of its own" for file in files]
            return
        try:
            saves = loose_weights.read_save(series, paths)
        except Refusal as refusal:
            self.faults |= dict.fromkeys(files, refusal.message)
            return
        component = roles.OWN_WEIGHTS.get(stem)
        if component in vacant and len(saves) == 1:
            vacant.discard(component)
            self._add(Part(prefix + series, holds, files, prefix, saves[0].checkpoints))
            return
        if holds == "weights" and roles.TRAINING_STATE.fullmatch(stem):
            holds = "state"
        elif holds == "weights" and (
            component or hub_folders.variant_of(series) or roles.SECOND_COPY.fullmatch(stem)
        ):
            holds = "copy"
        for file_name, names, checkpoints in saves:
            name = prefix + loose_weights.stem_of(file_name)
            name = prefix + file_name if name in self._taken else name
            kind = holds if any(each.tensors for each in checkpoints) else "state"
            self._add(Part(name, kind, [prefix + each for each in names], f"{name}/", checkpoints))

    def _settings(self, prefix: str, name: str, path: Location) -> None:
        if path.kind() == "file":
            if settings := settings_of(name, file := SourceFile(path)):
                self._add(
                    Part(prefix + name, "settings", [prefix + name], f"{prefix}{name}/", [], settings, file)
                )
        elif roles.is_loaded(prefix + name):
            self.faults[prefix + name] = f"{path}: is not a regular file"
        else:
            self.parts.unread.append(f"{prefix}{name}, which is not a regular file")

    def _add(self, part: Part) -> None:
        self._taken.add(part.name)
        self.parts.found.append(part)


def _folder_holds(name: str, around: Holds) -> Holds:
    if around == "weights" and roles.STATE_FOLDER.fullmatch(name):
        return "state"
    return "copy" if around == "weights" and roles.SECOND_COPY.fullmatch(name) else around


def _check_has_models(source: SourceFolder) -> None:
    """A folder without weights of its own is a checkpoint only if it joins several, as a pipeline does."""
    below = catalogue.checkpoints_below(source)
    if (
        len(below) < 2
        and not verl_folders.has_parts(source)
        and not {"model_index.json", "modules.json"} & {*source.names}
    ):
        raise catalogue.no_checkpoint(source, below)
