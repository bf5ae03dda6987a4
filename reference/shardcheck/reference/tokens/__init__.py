"""Hash-chained token shards, read as K-wide blocks. The rules are in docs/reference/token-blocks.md."""

from shardcheck.reference.tokens.dataset import Block, TokenBlocks
from shardcheck.reference.tokens.dataset import answer_blocks as answer_blocks

__all__ = ["Block", "TokenBlocks"]
