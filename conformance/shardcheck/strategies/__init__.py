"""Hypothesis strategies that make recipes. Give one to `shardcheck.check`, or use `--impl-fuzz`."""

from shardcheck.strategies.generating import layouts, recipes

__all__ = ["layouts", "recipes"]
