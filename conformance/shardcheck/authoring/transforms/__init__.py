"""The oracle for statements: apply each step at once to whole NumPy tensors."""

from shardcheck.authoring.transforms.casts import cast, cast_is_portable
from shardcheck.authoring.transforms.evaluation import Evaluation, evaluate, outputs
from shardcheck.authoring.transforms.requests import attach_steps, evaluate_request, table_of

__all__ = [
    "Evaluation",
    "attach_steps",
    "cast",
    "cast_is_portable",
    "evaluate",
    "evaluate_request",
    "outputs",
    "table_of",
]
