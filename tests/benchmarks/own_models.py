"""How many of transformers' causal language models `--impl-model` works on.

    python -m tests.benchmarks.own_models [MODEL_TYPE...]

Each starts from its default config, in bfloat16. It works if transformers loads our `hf` folder with no
missing or unexpected key and holds our values, and what it then saves passes, under either naming.
"""

import sys

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from shardcheck.contract.errors import InputError, Refusal
from shardcheck.models.from_transformers import library, own_model
from tests.libraries.transformers.own_helpers import check_with_transformers


def problem(model_type):
    try:
        config = library.in_full({"model_type": model_type}) | {"dtype": "bfloat16"}
        spec = own_model(config, model_type, "refused")
    except (InputError, Refusal) as error:
        return str(error)
    try:
        with library.asking("take the case"):
            check_with_transformers(spec)
    except Refusal as error:
        return f"FAILED: {error}"
    return None


def main():
    torch.set_num_threads(1)
    kinds, working = sys.argv[1:] or [*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES], 0
    for kind in kinds:
        if reason := problem(kind):
            print(f"{kind}: {reason}", flush=True)
        working += not reason
    print(f"transformers {transformers.__version__}: {working} of {len(kinds)}, {working / len(kinds):.1%}")


if __name__ == "__main__":
    main()
