"""What AutoTP and AutoEP note in a save of how they cut the model. `ds_to_universal` goes by it."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from shardcheck.systems.zero import fixture_states
from shardcheck.systems.zero.layout import is_buffer
from shardcheck.systems.zero.parallel_layout import EXPERT, Plan
from shardcheck.tensors.boxes import Shape

_LAYERS, _ROUTED = "ds_autoep_layers", "routed_expert"


class Notes:
    def __init__(self, plan: Plan, stage: int) -> None:
        self._plan, self._stage, self._layers = plan, stage, plan.layers
        self._tp, self._ep, self._world = len(plan.dense), len(plan.experts), plan.dense[0].ranks.stop
        self._experts = [*plan.experts[0].model.in_memory] if plan.experts else []

    def model(self, state: dict[str, Any], rank: int) -> dict[str, Any]:
        info = state["universal_checkpoint_info"] | (self._tp_info if self._tp > 1 else {})
        state = state | {
            "mp_world_size": self._tp,
            "global_samples": state["global_steps"] * self._world,
            "checkpoint_parallel_dimensions": {"pp_degree": 1, "tp_degree": self._tp},
            "shared_params": {} if rank else state["shared_params"],
        }
        if self._layers:
            layers = [self._layer(number, rank) for number in range(len(self._layers))]
            state |= {_LAYERS: layers, "num_experts": [layer["num_experts"] for layer in layers]}
            info |= {_LAYERS: layers, "expert_parameter_patterns": [r".*\.experts\.w[123]$"]}
            # A save with experts is copied first, which makes each shape a plain tuple.
            *groups, frozen = (
                {name: tuple(shape) for name, shape in group.items()}
                for group in (*state["param_shapes"], state["frozen_param_shapes"])
            )
            state |= {"param_shapes": groups, "frozen_param_shapes": frozen}
            module = state["module"]
            # Where transformers records the router's output, AutoEP lists it a second time.
            if self._plan.model.config["model_type"] != "deepseek_v3":
                module |= {name.replace(".router.", ".gate."): module[name] for name in module}
            state |= self._folding(rank, "dense", param_families={name: _family(name) for name in module})
        return state | {"universal_checkpoint_info": info}

    def optimizer(
        self, state: dict[str, Any], groups: Sequence[Mapping[str, Any]], rank: int
    ) -> dict[str, Any]:
        if self._layers and self._stage == 3:
            notes = [self._group(number, group, rank) for number, group in enumerate(groups)]
            state = state | {"ds_zero_partition_groups": notes}
        families = {
            name: {"family": _family(name), **self._partition(rank, _family(name))}
            for group in groups
            for name in group
        }
        listed = {"param_families": families} if self._stage == 2 else {}
        folding = self._folding(rank, "zero_optimizer_state", zero_partition_group="per_family", **listed)
        return {"optimizer_state_dict": state, "ds_version": fixture_states.VERSION, **folding}

    def expert(self, rank: int) -> dict[str, Any]:
        return self._folding(rank, _ROUTED)

    def _folding(self, rank: int, family: str, **more: Any) -> dict[str, Any]:
        """Only where both kinds of parallelism lie over the same ranks."""
        if self._tp == 1 or not self._layers:
            return {}
        notes = {
            **{"version": 1, "tp_size": self._tp, "tp_rank": rank % self._tp, "family": family},
            **{"ep_size": self._ep, "ep_rank": rank % self._ep, "etp_size": 1, "etp_rank": 0},
            **{"dispatch_strategy": "route_full_partition_dispatch", "shared_expert_placement": "tp_sharded"},
        }
        return {"folding": notes | self._partition(rank, family) | more}

    def _partition(self, rank: int, family: str) -> dict[str, Any]:
        group, size = ("edp", self._ep) if family == _ROUTED else ("dense_dp", self._tp)
        places = {"zero_partition_rank": rank // size, "zero_partition_count": self._world // size}
        return {"zero_partition_group": group, **places}

    def _group(self, number: int, names: Mapping[str, Any], rank: int) -> dict[str, Any]:
        is_sparse = any(map(EXPERT.fullmatch, names))
        ranks = (
            self._plan.experts[rank % self._ep].ranks
            if is_sparse
            else self._plan.dense[rank % self._tp].ranks
        )
        return {
            "sub_group": number,
            **{
                "partition_count": len(ranks),
                "partition_rank": ranks.index(rank),
                "partition_ranks": [*ranks],
            },
            "families": ["autoep_expert" if is_sparse else "replicated"],
            "group_names": [f"ep_size_{self._ep}" if is_sparse else "replicated"],
        }

    def _layer(self, number: int, rank: int) -> dict[str, Any]:
        prefix, ep = f"{self._layers[number]}.experts", self._ep
        maps = {name: self._map(name, ep) for name in self._experts if name.startswith(f"{prefix}.")}
        ends = self._plan.cuts[f"{prefix}.w1"].ends
        sizes = {"num_experts": ends[-1], "ep_size": ep}
        dealt = [{"rank": each, "experts": [*range(*ends[each : each + 2])]} for each in range(ep)]
        return {
            **{"moe_layer_id": number, "module_path": self._layers[number], "expert_key_prefix": prefix},
            **sizes,
            "num_local_experts": ends[1],
            "expert_placement": {"version": 1, **sizes, "ranks": dealt},
            "affine_maps": {"version": 1, "params": maps},
            "checkpoint_format": "zero3_partitioned" if self._stage == 3 else "per_expert_files",
            "checkpoint_format_version": 1 if self._stage == 3 else None,
            **{"ep_group_name": f"ep_size_{ep}", "ep_rank": rank % ep},
            **{"expert_data_parallel_rank": rank // ep, "expert_data_parallel_world_size": self._world // ep},
            **{"global_expert_start": ends[rank % ep], "global_expert_end": ends[rank % ep + 1]},
        }

    @cached_property
    def _tp_info(self) -> dict[str, Any]:
        model, cuts = self._plan.dense[0].model, self._plan.cuts
        patterns = {
            name: f"^{re.escape(name)}$"
            for name in model.in_memory
            if name not in model.ties and not is_buffer(model, name)
        }
        vocabulary = model.ties.get("lm_head.weight", "lm_head.weight")
        return {
            "parameter_with_row_parallelism_patterns": sorted(
                pattern for name, pattern in patterns.items() if name in cuts and cuts[name].axis == 1
            ),
            "tp_replicated_parameter_patterns": sorted(
                patterns[name] for name in patterns.keys() - cuts.keys()
            ),
            "vocabulary_parameter_patterns": [patterns[vocabulary]],
            "original_vocab_size": cuts[vocabulary].ends[-1],
            **{"parameter_with_sub_params": [], "autotp_unsupported_parameter_patterns": {}},
            "affine_map": {
                "version": 1,
                "params": {p: self._map(name, self._tp) for name, p in patterns.items()},
            },
        }

    def _map(self, name: str, count: int) -> dict[str, Any]:
        shape, cut, ranks = [*self._plan.model.in_memory[name].shape], self._plan.cuts.get(name), {}
        for rank in range(count):
            own, start = [*shape], 0
            if cut:
                own[cut.axis] = cut.ends[rank + 1] - cut.ends[rank]
                start = cut.ends[rank] * _strides(shape)[cut.axis]
            piece = {"shape": own, "source": [start, _strides(shape)], "dest": [0, _strides(own)]}
            holders = [rank] if cut else [*range(count)]
            ranks[rank] = {"shard_shape": own, "pieces": [piece | {"locations": holders}]}
        return {"logical_shape": shape, "ranks": ranks}


def whole_shapes(state: Mapping[str, Any]) -> dict[str, Shape]:
    """Of the parameters for which an answer's model states have a map."""
    tables = [(state.get("universal_checkpoint_info") or {}).get("affine_map")]
    tables += [layer["affine_maps"] for layer in state.get(_LAYERS) or ()]
    maps = (entry for table in filter(None, tables) for entry in table["params"].items())
    return {re.sub(r"[\\^$]", "", pattern): tuple(entry["logical_shape"]) for pattern, entry in maps}


def _family(name: str) -> str:
    return _ROUTED if EXPERT.fullmatch(name) else "router_gate_replicated" if ".router." in name else "dense"


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
