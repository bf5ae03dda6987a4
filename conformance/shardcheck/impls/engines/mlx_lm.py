"""mlx-lm runs a folder that its converter wrote, or a Hugging Face one."""

from pathlib import Path

import mlx.core as mx
import numpy as np
from mlx_lm.utils import load_model
from numpy.typing import ArrayLike


def logits(checkpoint: Path, token_ids: list[int]) -> ArrayLike:
    model, _ = load_model(checkpoint)
    return np.array(model(mx.array([token_ids]))[0].astype(mx.float32))
