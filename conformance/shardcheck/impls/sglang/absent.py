"""Empty stand-ins for packages that SGLang imports and its loader never calls."""

import sys
from importlib.machinery import ModuleSpec
from typing import Any
from unittest import mock

# Its kernels, and the one that it takes from vLLM, are built for CUDA.
# PyPI's torchvision does not import beside a CPU build of torch.
_PACKAGES = ("sgl_kernel", "torchvision", "vllm")


class _Finder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name.partition(".")[0] in _PACKAGES else None

    def create_module(self, spec: ModuleSpec) -> object:
        return mock.MagicMock(__spec__=spec, __path__=[])

    def exec_module(self, module: object) -> None:
        pass


def stand_in() -> None:
    """For those that are not installed."""
    from transformers.utils import is_torchvision_available

    # transformers remembers the answer, and so will not take the stand-in for the real one.
    is_torchvision_available()
    sys.meta_path.append(_Finder())
