"""The fields of a request, typed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from shardcheck.contract.adapters import ArtifactSizes, LlamaBase, ModuleKind
from shardcheck.contract.errors import Refusal, Unsupported
from shardcheck.contract.fragments import FileEntry, Fragment, Manifest, Target, parse
from shardcheck.contract.operations import RawRequest
from shardcheck.contract.statements import Step
from shardcheck.kit.layouts import MeshLayout

T = TypeVar("T")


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
    def source_layout(self) -> MeshLayout:
        return self._layout("source_layout")

    @cached_property
    def target_layout(self) -> MeshLayout:
        return self._layout("target_layout")

    # The adapter operations.

    @cached_property
    def container(self) -> str:
        return self._field("container", str)

    @cached_property
    def adapter(self) -> str:
        return self._field("adapter", str)

    @cached_property
    def file(self) -> str:
        return self._field("file", str)

    @cached_property
    def base(self) -> LlamaBase:
        return self._field("base", LlamaBase)

    @cached_property
    def modules(self) -> dict[str, ModuleKind]:
        return self._field("modules", dict[str, ModuleKind])

    @cached_property
    def base_shapes(self) -> dict[str, tuple[int, ...]]:
        return self._field("base_shapes", dict[str, tuple[int, ...]])

    @cached_property
    def base_dtype(self) -> str:
        return self._field("base_dtype", str, "float32")

    @cached_property
    def adapter_component(self) -> str | None:
        return self._optional("adapter_component", str)

    @cached_property
    def adapter_checkpoint(self) -> Manifest | None:
        return self._optional("adapter_checkpoint", Manifest)

    @cached_property
    def embedding(self) -> str:
        return self._field("embedding", str)

    @cached_property
    def te_adapter(self) -> str:
        return self._field("te_adapter", str)

    @cached_property
    def conditioning(self) -> str | None:
        return self._optional("conditioning", str)

    @cached_property
    def sizes(self) -> ArtifactSizes:
        return self._field("sizes", ArtifactSizes)

    @cached_property
    def embedding_strength(self) -> float:
        return self._field("embedding_strength", float, 1.0)

    @cached_property
    def internal_strength(self) -> float:
        return self._field("internal_strength", float, 1.0)

    def __getattr__(self, name: str) -> Any:
        """The fields of other operations, as JSON data."""
        document = self.__dict__.get("document")
        if isinstance(document, dict) and name in document:
            return document[name]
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
