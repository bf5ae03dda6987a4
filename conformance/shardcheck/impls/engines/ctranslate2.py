"""CTranslate2 runs the folder that its converter writes."""

from pathlib import Path

import ctranslate2
import numpy as np
from numpy.typing import ArrayLike

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.models import ModelRequest


def logits(checkpoint: Path, token_ids: list[int]) -> ArrayLike:
    generator = ctranslate2.Generator(str(checkpoint), device="cpu", compute_type="float32", intra_threads=1)
    return np.array(generator.forward_batch([token_ids]))[0]


class Converter:
    """`ct2-transformers-converter`."""

    version = ctranslate2.__version__
    reads, engine = "hf", "ctranslate2"

    def convert_model(self, request: ModelRequest) -> Path:
        from ctranslate2.converters import TransformersConverter
        from ctranslate2.specs import TransformerDecoderModelSpec

        class OfDecoders(TransformersConverter):  # type: ignore[misc]
            def _load(self) -> object:
                # It takes the folder of BART's decoder for the whole of BART, and BERT's for an encoder.
                if not isinstance(spec := super()._load(), TransformerDecoderModelSpec):
                    raise Unsupported("CTranslate2 does not convert this model as a causal one")
                return spec

        try:
            return Path(OfDecoders(str(request.checkpoint)).convert(str(request.output / "model")))
        except ValueError as error:
            if str(error).startswith("No conversion is registered"):
                raise Unsupported("CTranslate2 has no converter for this architecture") from error
            raise
