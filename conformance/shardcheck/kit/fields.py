"""The fields of a request, typed."""

from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar, cast

from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.contract.operations import RawRequest
from shardcheck.layouts.companion_rules import CompanionRule
from shardcheck.layouts.fragments import FileEntry, Fragment, Target, parse
from shardcheck.layouts.meshes import MeshLayout
from shardcheck.models import adapter_requests as adapters
from shardcheck.statements import Step

T = TypeVar("T")

# The dataclasses that describe an operation's requests, where it has fields beyond the common ones.
DOCUMENTS: dict[str, tuple[type, ...]] = {
    "load_adapter": adapters.LOAD_DOCUMENTS,
    "merge_adapter": (adapters.MergeDocument,),
    "convert_adapter": (adapters.ConvertDocument,),
}


@dataclass(frozen=True)
class Fields(RawRequest):
    """Each is parsed on first use. One that cannot be raises `Unsupported`, never `Refusal`."""

    @cached_property
    def operation(self) -> str:
        return self._field("operation", str)

    @cached_property
    def version(self) -> int:
        return self._field("version", int, 1)

    @cached_property
    def files(self) -> tuple[FileEntry, ...]:
        return self._field("files", tuple[FileEntry, ...])

    @cached_property
    def fragments(self) -> tuple[Fragment, ...]:
        return self._field("fragments", tuple[Fragment, ...])

    @cached_property
    def targets(self) -> tuple[Target, ...]:
        return self._field("targets", tuple[Target, ...])

    @cached_property
    def statements(self) -> tuple[str, ...]:
        return self._field("statements", tuple[str, ...])

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The statements, parsed and expanded, in the order in which they run."""
        return self._field("steps", tuple[Step, ...], None if self.statements else ())

    @cached_property
    def reverse(self) -> bool:
        return self._field("reverse", bool, False)

    @cached_property
    def companions(self) -> tuple[CompanionRule, ...]:
        return self._field("companions", tuple[CompanionRule, ...], ())

    @cached_property
    def source_layout(self) -> MeshLayout:
        return self._layout("source_layout")

    @cached_property
    def target_layout(self) -> MeshLayout:
        return self._layout("target_layout")

    def __getattr__(self, name: str) -> Any:
        """An operation's own field: typed if its dataclass is in `DOCUMENTS`, and otherwise JSON data."""
        document = self.__dict__.get("document")
        given = document if isinstance(document, dict) else {}
        known = DOCUMENTS.get(str(given.get("operation")), ())
        # A field that the request lacks has the default that any operation gives it.
        for kind in known if name in given and "operation" in given else chain(known, *DOCUMENTS.values()):
            if field := next((field for field in fields(kind) if field.name == name), None):
                default = None if field.default is MISSING else field.default
                return self.__dict__.setdefault(name, self._field(name, cast(type, field.type), default))
        if name in given:
            return given[name]
        raise AttributeError(f"the request has no field {name!r}")

    def _layout(self, name: str) -> MeshLayout:
        if (layout := self._optional(name, MeshLayout)) is None:
            raise Unsupported(f"the request has boxes but no {name}")
        return layout

    def _optional(self, name: str, kind: type[T]) -> T | None:
        return None if self._field(name, object) is None else self._field(name, kind)

    def _field(self, name: str, kind: type[T], default: object = None) -> T:
        try:
            return parse(parse(self.document, dict[str, Any]).get(name, default), kind)
        except Refusal as refusal:
            raise Unsupported(f"request.{name} cannot be parsed") from refusal
