"""Stored tensors that a class of transformers is meant to pass over, so that saving it again drops them."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from transformers.models.auto.modeling_auto import MODEL_FOR_PRETRAINING_MAPPING_NAMES, MODEL_MAPPING_NAMES

from shardcheck.contract.errors import Refusal
from shardcheck.models.from_transformers import library
from shardcheck.models.from_transformers.loader import Loader

# Classes drop MTP layers too, by these names or by a layer's number. Other engines run them.
_OF_MTP = re.compile(r"mtp|nextn|layers\\?\.\W*\d")


def unread_by(skeleton: Any, loader: Loader) -> Callable[[str], bool]:
    """Buffers that older releases saved, and heads from pretraining, such as BERT's pooler."""
    patterns = [each for each in loader.unread_patterns() if not _OF_MTP.search(each)]

    @cache
    def relatives() -> list[Loader]:
        config, found = skeleton.config.to_dict(), []
        for table in (MODEL_FOR_PRETRAINING_MAPPING_NAMES, MODEL_MAPPING_NAMES):
            name = table.get(config["model_type"])
            # A language model's own head is no leftover.
            if isinstance(name, str) and name.endswith(("ForPreTraining", "Model")) and "LMHead" not in name:
                with suppress(Refusal), library.asking("build it"):
                    found.append(Loader(library.skeleton(config | {"architectures": [name]})))
        return found

    def is_unread(name: str) -> bool:
        if loader.destination(name)[0] or "mtp" in name:
            return False
        is_listed = any(re.search(pattern, name) for pattern in patterns)
        return is_listed or any(relative.destination(name)[0] for relative in relatives())

    return is_unread
