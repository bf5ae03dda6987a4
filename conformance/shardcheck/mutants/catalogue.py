"""The list of seeded bugs. Importing a module of them enters each."""

from shardcheck.mutants.bugs import (  # noqa: F401
    adapter_artifacts,
    adapter_loading,
    adapter_merging,
    companions,
    copies,
    fused_statements,
    integrity,
    manifests,
    model_configs,
    model_engines,
    model_lora,
    model_names,
    model_optimizer,
    model_parallel,
    model_quantisers,
    model_scales,
    model_sources,
    model_vllm_scales,
    model_zero,
    padding,
    plans,
    profiles,
    shaping_statements,
    shard_order,
    statements,
    structure,
    tensor_identity,
    token_blocks,
)
from shardcheck.mutants.seeding import SEEDED, Bug


def catalogue() -> list[Bug]:
    return sorted(SEEDED, key=lambda found: (found.kind, found.name))
