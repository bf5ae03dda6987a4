"""Real checkpoint formats, and streaming through them in bounded memory.

The layers, lowest first: `storage`, `tensors`, `engine`, `formats`, `commands`.
"""
