"""A conformance suite for code that resolves, reshards and converts model checkpoints."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# In a checkout, the reference lives in a second source folder.
__path__ = pkgutil.extend_path(__path__, __name__)

if TYPE_CHECKING:
    from shardcheck.checking import check as check
    from shardcheck.contract.errors import InputError as InputError
    from shardcheck.contract.errors import Refusal as Refusal
    from shardcheck.contract.errors import Unsupported as Unsupported
    from shardcheck.contract.errors import refusing as refusing
    from shardcheck.contract.operations import Answer as Answer
    from shardcheck.kit.models import ModelRequest as ModelRequest
    from shardcheck.kit.outputs import read_output as read_output
    from shardcheck.kit.request import Request as Request
    from shardcheck.layouts.fragments import Fragment as Fragment
    from shardcheck.layouts.fragments import Target as Target

# Imported on first use: pytest loads this package in every run, with or without --impl.
_HOMES = {
    "Answer": "contract.operations",
    "Fragment": "layouts.fragments",
    "InputError": "contract.errors",
    "ModelRequest": "kit.models",
    "Refusal": "contract.errors",
    "Request": "kit.request",
    "Target": "layouts.fragments",
    "Unsupported": "contract.errors",
    "check": "checking",
    "read_output": "kit.outputs",
    "refusing": "contract.errors",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
