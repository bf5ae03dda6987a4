"""The end of a run under the target `any`: writing the converter's mappings, or showing one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from shardcheck.corpus.case import Case
from shardcheck.judge.models.mapped import NO_MAPPING
from shardcheck.runner.mappings import Lesson, lessons
from shardcheck.runner.running import Runner
from shardcheck.suite.options import Options

# Of the architectures, until one can be shown.
_TRIED = 3
_LINES_SHOWN = 30


@dataclass
class Learning:
    options: Options
    lessons: list[Lesson] = field(default_factory=list)

    def learn(self, runner: Runner, cases: Sequence[Case], results: Mapping[str, Mapping[str, Any]]) -> None:
        verdicts = {case: result["verdict"] for case, result in results.items()}
        if self.options.write_mapping:
            self.lessons = [*lessons(runner, cases, verdicts)]
        elif any(result["message"].startswith(NO_MAPPING) for result in results.values()):
            for lesson in islice(lessons(runner, cases, verdicts), _TRIED):
                self.lessons = [lesson]
                if lesson.text:
                    break

    def files(self) -> list[tuple[str, bytes]]:
        folder = self.options.write_mapping
        return [
            (str(each.file_in(Path(folder))), each.text.encode())
            for each in self.lessons
            if each.text and folder
        ]

    def complaint(self) -> str | None:
        """Why a run that was to write mappings fails."""
        lacking = [lesson.model_type for lesson in self.lessons if not lesson.text]
        if not self.options.write_mapping or (self.lessons and not lacking):
            return None
        return f"no mapping was learnt for {', '.join(lacking) or 'any model, as no valid case was answered'}"

    def lines(self) -> Iterator[str]:
        folder = self.options.write_mapping
        for lesson in self.lessons:
            lines = (lesson.text or "").splitlines()
            if not lesson.text:
                yield f"no mapping for {lesson.model_type}: {lesson.reason}"
            elif folder:
                yield f"wrote {lesson.file_in(Path(folder))}, of {len(lines)} lines"
                yield from (f"    {line}" for line in lines if line.startswith("derived ") or " -> _" in line)
            else:
                statements = [
                    line for line in lines if not line.startswith(("#", "version", "require", "others"))
                ]
                yield f"what it does to {lesson.model_type}:"
                yield from (
                    f"    {line}" for line in statements[:_LINES_SHOWN] or ["every tensor is kept as it is"]
                )
                yield from [f"    and {len(statements) - _LINES_SHOWN} more lines"] * (
                    len(statements) > _LINES_SHOWN
                )
        if folder and self.files():
            yield f"review and commit what was written, and then run with --impl-mapping={folder}"
        elif self.lessons and not folder:
            yield "to pin that, run once with --impl-write-mapping=DIR, and then with --impl-mapping=DIR"
