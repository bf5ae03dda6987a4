"""Opt-in features: an implementation gets a case that has one only if it declares it by name.

So a case with new vocabulary cannot make an existing implementation fail, even one that declares nothing.
"""

from collections.abc import Collection, Iterable

# In a declaration, this stands for every feature that is not opt-in.
STANDARD = "standard"

# A converter that names such a form has asked for these. One that reads or writes "*" has not.
OF_FORMS = {
    "trained_embedding": "An adapter has a trained copy of the embedding",
    "adapter_mix": "Several adapters are merged, each with a weight",
    "quantise": "A plain model is to be quantised",
}
VOCABULARY = {
    **OF_FORMS,
    "reload": "An older checkpoint is loaded into the same engine first",
    "sleep": "Between its two loads the engine sleeps, which frees its memory, and wakes",
    "interrupted": "The source may be a save whose last file or marker was never written",
    "logits": "An engine runs the answer, and its logits are judged",
    "stack": "A statement stacks tensors along a new axis",
    "unstack": "A statement makes a tensor of each index of an axis",
    "reshape": "A statement reshapes a tensor",
    "slice": "A statement takes a span of an axis",
    "pad": "A statement surrounds a tensor with zeros",
    "unequal_parts": "A split or concat gives the sizes of its parts",
    "interleave": "A statement interleaves tensors, or undoes that",
    "stated_degrees": "A fused macro states its TP degrees",
    "companions": "Scales, moments or LoRA factors follow their weights",
    **{
        dtype: f"A tensor of dtype {dtype}"
        for dtype in ("float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2")
    },
}
OPT_IN = VOCABULARY.keys()
EVERYTHING = (STANDARD, *OPT_IN)


def undeclared(needed: Iterable[str], declared: Collection[str] | None) -> list[str]:
    """The features that keep a case from an implementation. None declares the standard ones."""
    declared = (STANDARD,) if declared is None else declared
    return sorted(
        name for name in needed if name not in declared and (name in OPT_IN or STANDARD not in declared)
    )
