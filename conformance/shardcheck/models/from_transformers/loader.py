"""What transformers' loader and saver do with a model's names and tensors.

No public function does this without weights, so pyproject.toml bounds the version of transformers.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers import core_model_loading as core
from transformers.conversion_mapping import get_model_conversion_mapping


class Loader:
    def __init__(self, model: Any) -> None:
        self._model, self._state = model, model.state_dict()
        transforms = get_model_conversion_mapping(model)
        self._renamings = [each for each in transforms if isinstance(each, core.WeightRenaming)]
        self._converters = [each for each in transforms if isinstance(each, core.WeightConverter)]

    def saved(self, state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """As `save_pretrained` would write them."""
        return dict(core.revert_weight_conversion(self._model, dict(state)))

    def loaded(self, saved: Mapping[str, torch.Tensor]) -> Iterator[tuple[str, torch.Tensor]]:
        """As `from_pretrained` would hold them."""
        by_pattern = {pattern: each for each in self._converters for pattern in each.source_patterns}
        waiting: dict[str, Any] = {}
        for key in sorted(saved, key=core.dot_natural_key):
            name, pattern = self.destination(key)
            if name and pattern:
                if name not in waiting:
                    waiting[name] = copy.deepcopy(by_pattern[pattern])
                waiting[name].add_tensor(name, key, pattern, saved[key])
            elif name:
                yield name, saved[key]
        for name, converter in waiting.items():
            made = converter.convert(name, model=self._model, config=self._model.config)
            yield from ((key, each[0] if isinstance(each, list) else each) for key, each in made.items())

    def destination(self, key: str) -> tuple[str | None, str | None]:
        """The name in memory that a stored tensor goes to, and the pattern that converts it. Each if any."""
        among = self._model.base_model_prefix, self._state
        name, pattern = core.rename_source_key(key, self._renamings, self._converters, *among)
        if name not in self._state and key in self._state:
            name, pattern = core.rename_source_key(key, [], [], *among)
        return (name, pattern) if name in self._state else (None, None)

    def float32_patterns(self) -> tuple[list[str], list[str]]:
        """Of the names that it always loads as float32, and of those that it does in a float16 model."""
        always, sometimes = map(self._model._get_dtype_plan, (torch.bfloat16, torch.float16))
        return [*always], [*sometimes]

    def unsaved(self) -> set[str]:
        """The model works these out for itself."""
        return {*(self._model._keys_to_ignore_on_save or ())}

    def unread_patterns(self) -> list[str]:
        """Of the stored names that it drops without a word."""
        return [*(self._model._keys_to_ignore_on_load_unexpected or ())]
