"""How megatron-core's GPTModel holds a decoder. docs/reference/forms-megatron.md describes it.

For a real checkpoint, `saved` gives the `Run`, and `Tensors` the views.
"""
