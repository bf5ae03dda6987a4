"""How a recipe's `defect` table becomes a call."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.text import suggestion

F = TypeVar("F", bound=Callable[..., None])


class Kinds:
    """A catalogue of defects: functions of a draft whose keyword arguments come from a recipe."""

    def __init__(self, *bases: "Kinds") -> None:
        self.kinds: dict[str, tuple[Callable[..., None], str]] = {
            k: v for b in bases for k, v in b.kinds.items()
        }

    def __call__(self, grade: str) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.kinds[function.__name__] = function, grade
            return function

        return register

    def apply(self, subject: object, defect: Mapping[str, Any]) -> str:
        """Returns the defect's grade."""
        kind, arguments = defect["kind"], {key: value for key, value in defect.items() if key != "kind"}
        if not isinstance(kind, str) or kind not in self.kinds:
            hint = suggestion(str(kind), self.kinds) or f"; the kinds are {', '.join(self.kinds)}"
            raise InputError(f"defect: unknown kind {kind!r}{hint}")
        function, grade = self.kinds[kind]
        parameters = dict(list(inspect.signature(function).parameters.items())[1:])
        try:
            for key in arguments.keys() - parameters:
                raise InputError(f"unknown key {key!r}{suggestion(key, [*parameters, 'name', 'purpose'])}")
            for key, parameter in parameters.items():
                if key in arguments:
                    arguments[key] = _converted(key, arguments[key], parameter.annotation)
                elif parameter.default is parameter.empty:
                    raise InputError(f"needs the key {key!r}")
            function(subject, **arguments)
        except (InputError, Refusal) as error:
            raise InputError(f"defect {kind}: {error}") from error
        except (LookupError, TypeError, ValueError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"defect {kind}: does not fit the case as it stands ({cause})") from error
        return grade


def _converted(key: str, value: object, annotation: Any) -> Any:
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        raise InputError(f"{key}: {error}") from error
