"""Limits on input, set above real use. Past one, the code is `limit_exceeded`. No case grades them."""

MAX_DOCUMENT_BYTES = 4 * 2**30
MAX_NESTING = 64
MAX_PICKLE_NESTING = 100
# What a pickle may unfold into, with a shared value counted each time: this many, and more for each byte.
PICKLED_VALUES = 100_000
PICKLED_VALUES_PER_BYTE = 8
# What the tensors of one `torch.save` may hold beyond their storages, as `expand` makes them.
MAX_EXPANDED_BYTES = 2**30
MAX_RANK = 16
MAX_FRAGMENTS = 4_000_000
MAX_WORLD_SIZE = 2**20
# Each rank of a layout gets a file, and each element of padding is written.
MAX_LAYOUT_RANKS = 2**16
MAX_PADDING_ELEMENTS = 2**30
# For code that holds whole files or answers in memory. Streaming has no such limit.
MAX_IN_MEMORY_BYTES = 16 * 2**30
# Of layers, and of the heads in one. A GGUF file's rows are put in order head by head, so its total counts.
MAX_MODEL_LAYERS = 10_000
MAX_MODEL_HEADS = 2**16
MAX_MODEL_TENSORS = 1_000_000
# Of a tiny model, whose every float32 element has a value of its own.
MAX_MODEL_ELEMENTS = 2**23
MAX_MODEL_RANKS = 256
# Characters of a Megatron pipeline layout, once its repeats are spelled out.
MAX_MODEL_LAYOUT = 10_000
