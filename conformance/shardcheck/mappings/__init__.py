"""Mappings: what a converter does to a model of any size. docs/reference/mappings.md is normative."""
