"""mlx-lm's converter, as `mlx_lm.convert` runs it."""

from pathlib import Path

import mlx_lm

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.models import ModelRequest


class Convert:
    version = mlx_lm.__version__
    reads, engine = "hf", "mlx-lm"

    def convert_model(self, request: ModelRequest) -> Path:
        try:
            mlx_lm.convert(str(request.checkpoint), str(folder := request.output / "mlx"))
        except ValueError as error:
            if str(error).startswith("Model type"):
                raise Unsupported(str(error)) from error
            raise
        except SystemExit as stop:
            # As its OLMo does, which is for checkpoints of the package ai2-olmo.
            raise Unsupported("its module for this model type exits for want of another package") from stop
        return folder
