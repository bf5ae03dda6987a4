"""Real checkpoint formats, and streaming through them in bounded memory.

`readers` turn a folder into fragments and the byte ranges that hold them. The reference validates and plans.
`streaming` carries the plans out, into hashes or into the files that `writers` lay out.
"""

__all__: list[str] = []
