"""transformers as an engine, for a converter that writes a Hugging Face folder."""

from pathlib import Path

import torch
import transformers


def logits(checkpoint: Path, token_ids: list[int]) -> torch.Tensor:
    config = transformers.AutoConfig.from_pretrained(checkpoint, trust_remote_code=False)
    kind = getattr(transformers, (config.architectures or [""])[0], transformers.AutoModelForCausalLM)
    # Only eager attention has every feature, such as Gemma 2's cap.
    model = kind.from_pretrained(
        checkpoint, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    with torch.no_grad():
        given: torch.Tensor = model(input_ids=torch.tensor([token_ids]), use_cache=False).logits
    return given[0]
