"""mlx-lm's converter, as `mlx_lm.convert` runs it."""

from importlib.util import find_spec
from pathlib import Path

import mlx_lm
from mlx_lm.utils import MODEL_REMAPPING

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.models import ModelRequest


class Convert:
    version = mlx_lm.__version__
    reads, engine = "hf", "mlx-lm"

    def convert_model(self, request: ModelRequest) -> Path:
        kind = request.config["model_type"]
        if not find_spec(f"mlx_lm.models.{MODEL_REMAPPING.get(kind, kind)}"):
            raise Unsupported(f"Model type {kind} not supported")
        mlx_lm.convert(str(request.checkpoint), str(folder := request.output / "mlx"))
        return folder
