"""How many of transformers' architectures `diff --as-model` and the export work on.

    python -m tests.benchmarks.any_architecture [MODEL_TYPE...]

Each is its default config made tiny. It works if a real DCP save of its `state_dict()` equals its
`save_pretrained` folder, is unequal once one value changes, and exports to a folder that loads the same.
"""

import sys
import tempfile
from pathlib import Path

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from shardcheck.contract.errors import Refusal
from shardcheck.models.from_transformers import library
from tests.libraries.transformers.any_architecture import OTHERS, check_commands, tiny_model

TARGETS = {"causal": 180, "other": 10}


def works(model_type, class_name):
    step = "make it tiny"
    try:
        with tempfile.TemporaryDirectory() as folder, library.asking("go on"):
            model, step = tiny_model(model_type, class_name), "check it"
            check_commands(model, Path(folder))
    except Refusal as error:
        print(f"{class_name or model_type}: cannot {step}: {error}", flush=True)
        return False
    return True


def main():
    torch.set_num_threads(1)
    groups, short = {"other": OTHERS, "causal": dict.fromkeys(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)}, False
    print("transformers", transformers.__version__)
    for group, kinds in groups.items():
        chosen = [each for each in kinds.items() if each[0] in (sys.argv[1:] or kinds)]
        count = sum(works(*each) for each in chosen)
        print(f"{group}: {count} of {len(chosen)} (target {TARGETS[group]})")
        short |= count < (len(chosen) if sys.argv[1:] else TARGETS[group])
    return short


if __name__ == "__main__":
    sys.exit(main())
