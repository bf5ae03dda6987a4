"""These rules need only the two tensors. A sample may propose a hint, but it must hold for every element."""
