"""A GGUF file as the model that it holds."""

from dataclasses import replace

from shardcheck.checkpoints.reading import Reading
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.mappings.names import some_of
from shardcheck.models.companions import with_companions
from shardcheck.models.from_transformers.describing import model_of
from shardcheck.models.model import Model
from shardcheck.models.quantisation import Scheme
from shardcheck.systems.gguf import settings
from shardcheck.systems.gguf.layout import DERIVED, HEAD, tensors_of
from shardcheck.systems.gguf.reader import quantised_types
from shardcheck.tensors import views
from shardcheck.tensors.companions import Companion, Tied


def read(checkpoint: Checkpoint, model: Model) -> Reading:
    stated, held = settings.stated(checkpoint, model.config), tensors_of(model)
    if model.ties and HEAD in checkpoint.tensors and HEAD not in held:
        # llama.cpp may quantise the two differently, so the head is compared by itself.
        held = tensors_of(model := model_of({**model.config, "tie_word_embeddings": False}))
    functions = {}
    for name, view in held.items():
        if isinstance(view, views.Apply):
            held[name], functions[views.first_name(view)] = view.of, (view.function, view.constant)
    schemes = {
        name: _scheme(kind, model.tensors[name].shape[-1])
        for stored, kind in quantised_types(checkpoint.extras).items()
        if stored in held
        for name in views.names_in(held[stored])
    }
    for name in schemes.keys() & functions:
        raise Refusal(f"{name} is quantised after llama.cpp changed its values, so it cannot be compared")
    model = replace(model, schemes=schemes, stored_as={name: (each.codes,) for name, each in schemes.items()})
    idle = [name for name in DERIVED[1:] if name in checkpoint.tensors]
    mapped = {name for view in held.values() for name in views.names_in(view)}
    unstored = [name for name, tensor in model.tensors.items() if not tensor.optional and name not in mapped]
    return Reading(
        "gguf",
        model,
        with_companions(model, held),
        stated=stated,
        idle=idle,
        functions=functions,
        unstored=unstored,
        unchecked=[f"values of {some_of(unstored)}, which are no tensors in GGUF"] * bool(unstored),
    )


def _scheme(kind: str, columns: int) -> Scheme:
    """Blocks run along a row and hold their own scales, so a row of bytes moves as the weight's row does."""
    import gguf

    length, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    if columns % length:
        raise Refusal(f"the config calls for rows of {columns}, and a block of {kind} has {length}")
    blocks = Companion("{name}", "uint8", (Tied(0), columns // length * size))
    return Scheme(kind, codes=blocks, scales=blocks, layout="ggml")
