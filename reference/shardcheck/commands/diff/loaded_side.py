"""What one side of a diff has beside its weights, where a loader would look for it."""

import json
from contextlib import suppress
from functools import cached_property
from typing import Any

from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.commands.diff.operands import Operand
from shardcheck.contract.errors import Refusal
from shardcheck.models.accessories import files
from shardcheck.models.configs import CONFIG_FILE
from shardcheck.opening.models.configs import SIDE_FOLDER, own_config
from shardcheck.opening.pretrained import FORMATS
from shardcheck.systems.hf.hub_names import ADAPTER_CONFIG, ADAPTER_FILES
from shardcheck.systems.hf.loading import misencoded

# The largest published tokenizers have a tenth of this.
_MOST_BYTES = 2**29


class LoadedSide:
    def __init__(self, operand: Operand) -> None:
        """Of an operand that has been surveyed, and from which nothing is chosen yet."""
        self.parts, self._surveyed = operand.parts, operand.document.get("parts", {})
        self.main = operand.parts.main if operand.parts else None
        self.gguf = self.main if self.main and self.main.format == "gguf" else None
        # As `Parts.loading`.
        self.faults: dict[str, str] = operand.document.get("from_pretrained", {})
        self.is_for_transformers = "" in self.faults
        # verl keeps them in a subfolder, where transformers would not look.
        below = (
            {} if self.is_for_transformers else {n.removeprefix(f"{SIDE_FOLDER}/"): n for n in self._surveyed}
        )
        places = below | {name: name for name in self._surveyed}
        # The part that holds each accessory's file.
        self.places = {name: place for name, place in places.items() if files.ANY.fullmatch(name)}
        # Also those that --ignore kept shut.
        self.names = {*self.places, *(self.parts.ignored if self.parts else ())}

    @cached_property
    def config(self) -> dict[str, Any]:
        if not self.parts:
            return dict(json.loads(self._surveyed.get(CONFIG_FILE, {}).get("config", "{}")))
        with suppress(Refusal):
            if self.main and (own := own_config(self.main.source)):
                return dict(own.values)
        return {}

    @cached_property
    def config_file(self) -> SourceFile | None:
        """The one that transformers would read."""
        place = self.main.source.root / CONFIG_FILE if self.main and self.is_for_transformers else None
        return SourceFile(place) if place and place.kind() == "file" else None

    @property
    def lacks_config(self) -> bool:
        return self.is_for_transformers and not (
            self.config_file if self.parts else CONFIG_FILE in self._surveyed
        )

    @cached_property
    def adapter_files(self) -> set[str]:
        """Those of PEFT's that lie at the top."""
        if self.main and self.main.source.is_folder and self.main.format in FORMATS:
            return {ADAPTER_CONFIG, *ADAPTER_FILES} & {*self.main.source.root.names()}
        return {ADAPTER_CONFIG} & {*self._surveyed}

    @cached_property
    def files(self) -> dict[str, bytes]:
        """None of them for a saved digest."""
        found = {part.name: part.file for part in self.parts.found} if self.parts else {}
        chosen = {name: file for name, place in self.places.items() if (file := found.get(place))}
        for file in (file for file in chosen.values() if file.size > _MOST_BYTES):
            cause = f"has more than {_MOST_BYTES} bytes; leave it out with --ignore"
            raise Refusal(f"{file.path}: {cause}", "limit_exceeded")
        return {name: file.read(0, file.size) for name, file in chosen.items()}

    def misencoded(self) -> set[str]:
        leads = {name: data[:4] for name, data in self.files.items()}
        if file := self.config_file:
            leads[CONFIG_FILE] = file.read(0, min(file.size, 4))
        return {fault for name, lead in leads.items() if (fault := misencoded(name, lead))}
