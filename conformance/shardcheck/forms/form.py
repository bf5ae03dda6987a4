"""A form with its settings: `NAME` or `NAME:KEY=VALUE,KEY=VALUE`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from shardcheck.contract import limits
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.text import suggestion
from shardcheck.forms.catalogue import EXTRAS, form_kind, form_names, is_form
from shardcheck.forms.description import FormKind, Holding, Settings
from shardcheck.models.model import Model


@dataclass(frozen=True)
class Form:
    """Raises an `InputError` that lists the known ones, for an unknown name, setting or value."""

    name: str
    # The settings that were stated.
    given: Settings

    def __post_init__(self) -> None:
        if not is_form(self.name):
            names = form_names()
            hint = suggestion(self.name, names) or "."
            raise InputError(f"there is no form {self.name!r}{hint} The forms are {', '.join(names)}")
        for key, value in self.given.items():
            self._check(key, value)

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, listed = (part.strip() for part in text.partition(":"))
        given: dict[str, Any] = {}
        for setting in filter(None, map(str.strip, listed.split(","))):
            key, _, value = (part.strip() for part in setting.partition("="))
            if not value or key in given:
                raise InputError(f"{text!r}: write each setting once, as KEY=VALUE; see {setting!r}")
            given[key] = int(value) if value.isascii() and value.isdigit() and len(value) < 19 else value
        return cls(name, given)

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        """From a request's `source_form` or `target_form`."""
        return cls(record["name"], {k: v for k, v in record["settings"].items() if v is not None})

    @property
    def kind(self) -> FormKind:
        return form_kind(self.name)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Every setting, resolved. An extra that is off is None."""
        defaults = {k: v[0] if isinstance(v, tuple) else v for k, v in self.kind.settings.items()}
        return {**self.kind.resolve({**defaults, **dict.fromkeys(self.kind.extras), **self.given})}

    @property
    def extras(self) -> dict[str, str]:
        return {name: self.given[name] for name in EXTRAS if name in self.given}

    def admits(self, other: "Form", as_target: bool = False) -> bool:
        """Whether a case in the form `other` is one of this form's. Only sizes are left open."""
        return self.name == other.name and all(
            other.settings[key] == value
            for key, value in self.settings.items()
            if key in self.given or self._choices(key) or (as_target and key in self.kind.asked_of_target)
        )

    def dress(self, model: Model) -> Model:
        """The model with this form's extras."""
        for name, choice in self.extras.items():
            model = EXTRAS[name].attach(model, choice)
        return model

    def hold(self, model: Model) -> Holding:
        """Of a dressed model. Raises `Refusal` if the system cannot hold it so."""
        try:
            return self.kind.hold(model, self.settings)
        except Refusal as refusal:
            raise Refusal(f"{self} cannot hold it: {refusal}", refusal.code) from refusal

    def __str__(self) -> str:
        listed = ",".join(f"{key}={self.given[key]}" for key in self.settings if key in self.given)
        return f"{self.name}:{listed}" if listed else self.name

    def _choices(self, key: str) -> tuple[str, ...]:
        default = EXTRAS[key].choices if key in self.kind.extras else self.kind.settings[key]
        return default if isinstance(default, tuple) else ()

    def _check(self, key: str, value: object) -> None:
        known = [*self.kind.settings, *self.kind.extras]
        if key not in known:
            has = f"its settings are {', '.join(known)}" if known else "it has none"
            raise InputError(f"the form {self.name} has no setting {key!r}; {has}")
        if choices := self._choices(key):
            if value not in choices:
                raise InputError(f"{self.name}: {key} is {value!r}; the choices are {', '.join(choices)}")
        elif type(value) is not int or not 1 <= value <= limits.MAX_MODEL_RANKS:
            raise InputError(
                f"{self.name}: {key} is {value!r}, not a size from 1 to {limits.MAX_MODEL_RANKS}"
            )
