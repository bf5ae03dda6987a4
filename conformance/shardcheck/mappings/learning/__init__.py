"""Learning a mapping from a converter's answers. Every element of a tiny model tells where it came from."""
