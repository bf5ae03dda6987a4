"""Models with a trainer's own buffer or with frozen weights are only for converters that meet a trainer."""

from shardcheck.forms.form import Form

_VARIANTS = ("llama-buffer", "llama-frozen", "llama-frozen-tied")
_PUBLISHED = ("hf", "hf-stacked", "any")


def is_out_of_place(model: str, source: Form, target: Form) -> bool:
    return model in _VARIANTS and source.name in _PUBLISHED and target.name in _PUBLISHED
