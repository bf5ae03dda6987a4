"""The reference's code with one function replaced, for the length of one call."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any, ClassVar
from unittest import mock

from shardcheck.kit.request import Request
from shardcheck.reference import adapters


def holders(place: str, package: ModuleType = adapters) -> list[Any]:
    """The modules, or the class, that have a function of this name. It may be defined in any module."""
    owner, _, name = place.rpartition(".")
    found = [module for path, module in list(sys.modules.items()) if path.startswith(f"{package.__name__}.")]
    if owner:
        found = list({getattr(module, owner) for module in found if hasattr(module, owner)})
    found = [holder for holder in found if hasattr(holder, name)]
    if (count := len({getattr(holder, name) for holder in found})) != 1:
        raise LookupError(f"{package.__name__} has {count} functions named {place}")
    return found


class Mistaken:
    package: ClassVar[ModuleType] = adapters
    # A function or method anywhere in that package. Without one, nothing is wrong.
    place: ClassVar[str | None] = None

    def __init_subclass__(cls, place: str | None = None) -> None:
        cls.place = place or cls.place

    def mistake(self, *arguments: Any, **options: Any) -> Any:
        """Called instead, with the right function and then its arguments. By default, a check is left out."""

    @contextmanager
    def mistaken(self) -> Iterator[None]:
        if self.place is None:
            yield
            return
        name, found, mistake = self.place.rpartition(".")[2], holders(self.place, self.package), self.mistake
        right = getattr(found[0], name)
        with ExitStack() as stack:
            for holder in found:
                stack.enter_context(mock.patch.object(holder, name, lambda *a, **k: mistake(right, *a, **k)))
            yield


class Loader(Mistaken):
    def load_adapter(self, request: Request) -> Any:
        with self.mistaken():
            return adapters.answer_load_adapter(request)


class Merger(Mistaken):
    def merge_adapter(self, request: Request) -> Any:
        with self.mistaken():
            return adapters.merge_adapter(request)


class Converter(Mistaken):
    def convert_adapter(self, request: Request) -> Any:
        with self.mistaken():
            return adapters.answer_convert_adapter(request)
