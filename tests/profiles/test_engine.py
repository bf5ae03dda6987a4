"""hf-to-tp against a loader that knows only the table in docs/reference/profiles.md, and no statement."""

import re

import numpy as np
import pytest

from shardcheck.corpus.sources import stored_tensors
from shardcheck.tensors.digests import describe
from tests.profiles.training import valid_cases


def load(weights, name, rank, ranks, kv_heads):
    def share(source, count=ranks, index=rank, axis=0):
        return np.split(weights[source], count, axis)[index]

    if "qkv_proj" in name:
        query, key, value = (name.replace("qkv", part) for part in "qkv")
        count, copies = min(ranks, kv_heads), max(ranks // kv_heads, 1)
        return np.concatenate([share(query), *(share(part, count, rank // copies) for part in (key, value))])
    if "gate_up_proj" in name:
        return np.concatenate([share(name.replace("gate_up", part)) for part in ("gate", "up")])
    if re.search(r"(o|down)_proj\.(base_layer\.|lora_A\.)?weight", name):
        return share(name, axis=1)
    if re.search("embed_tokens|lm_head", name):
        table = weights.get(name, weights["model.embed_tokens.weight"])
        padding = np.zeros((-len(table) % 64, table.shape[1]), table.dtype)
        return np.split(np.concatenate([table, padding]), ranks)[rank]
    return weights[name]


@pytest.mark.parametrize("case", valid_cases("hf-to-tp"), ids=lambda case: case.id)
def test_each_rank_gets_what_an_engine_loads(case):
    request, weights = case.request, stored_tensors(case)
    kv_heads = next((step.get("num_key_value_groups") for step in request.get("steps", [])), None)
    ranks = request["target_layout"]["world_size"]
    for target in request["targets"]:
        loaded = load(weights, target["logical_tensor_id"], target["rank"], ranks, kv_heads)
        assert describe(loaded) == describe(case.tensors[target["payload_key"]])
