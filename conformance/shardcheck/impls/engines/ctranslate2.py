"""CTranslate2 runs the folder that its converter writes."""

from pathlib import Path

import ctranslate2
import numpy as np
from numpy.typing import ArrayLike

from shardcheck.contract.errors import Unsupported
from shardcheck.kit.models import ModelRequest


def logits(checkpoint: Path, token_ids: list[int]) -> ArrayLike:
    generator = ctranslate2.Generator(str(checkpoint), device="cpu", compute_type="float32", intra_threads=1)
    return np.array(generator.forward_batch([token_ids])).squeeze(0)


class Converter:
    """`ct2-transformers-converter`."""

    version = ctranslate2.__version__
    reads, engine = "hf", "ctranslate2"
    models = (
        *("bloom", "codegen", "falcon", "gemma", "gemma2", "gemma3_text", "gemma4", "gemma4_text"),
        *("gemma4_unified", "gemma4_unified_text", "gpt2", "gpt_bigcode", "gpt_neox", "gptj"),
        *("llama", "mistral", "opt", "phi", "phi3", "qwen2", "qwen3", "qwen3_5_text"),
    )

    def convert_model(self, request: ModelRequest) -> Path:
        from ctranslate2.converters.transformers import _MODEL_LOADERS, TransformersConverter
        from transformers import AutoConfig

        loader = _MODEL_LOADERS.get(type(AutoConfig.from_pretrained(request.model)).__name__)
        # It would take the folder of BART's decoder for the whole of BART, and BERT's for an encoder.
        if not (loader and loader.architecture_name.endswith(("ForCausalLM", "LMHeadModel"))):
            raise Unsupported("CTranslate2 does not convert this architecture as a causal model")
        return Path(TransformersConverter(str(request.checkpoint)).convert(str(request.output / "model")))
