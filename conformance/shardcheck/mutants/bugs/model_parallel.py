"""Mistakes of converters between Hugging Face's names and those of Megatron or vLLM."""

import re

import torch

from shardcheck.mutants.bugs.model_base import Engine, ModelConverter, Tensors, changed, renumbered, swapped
from shardcheck.mutants.seeding import bug
from shardcheck.tensors.views import first_name


class Exporter(ModelConverter):
    reads = "megatron"

    def size(self, name: str) -> int:
        return int(self.request.source_form.settings[name])


class Importer(ModelConverter):
    writes = "megatron"

    def size(self, name: str) -> int:
        return int(self.request.target_form.settings[name])

    def whole(self, name: str, rank: int) -> torch.Tensor:
        """The first of the model's tensors that one of a rank's is made of."""
        return self.tensors[first_name(self.conversion.target.holding.ranks[rank][name])]


@bug("local-index", "layer_order")
class ExportsStageLocalLayerNumbers(Exporter):
    """Keeps each stage's own layer numbers, so that a later stage overwrites the first."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        layers, stages = self.request.config["num_hidden_layers"], self.size("pp") * self.size("vpp")
        if stages == 1 or layers % stages:
            return held
        local = r"(?<=layers\.)\d+"
        return {
            re.sub(local, lambda n: str(int(n[0]) % (layers // stages)), name): t for name, t in held.items()
        }


@bug("local-index", "layer_order")
class LoadsTheFirstStageOnEach(Importer):
    """Looks up each stage's layers by their local numbers, so that every stage gets the first one's."""

    reads, writes = "megatron-dist", "megatron"

    def model(self, tensors: Tensors) -> Tensors:
        each = max(1, self.request.config["num_hidden_layers"] // self.size("pp"))
        return renumbered(tensors, "layers", lambda layer: layer % each)


@bug("local-index", "expert_order")
class ImportsLocalExpertNumbers(Importer):
    """Looks up each rank's experts by their local numbers."""

    def model(self, tensors: Tensors) -> Tensors:
        each = _experts(tensors) // self.size("ep")
        return renumbered(tensors, "experts", lambda expert: expert % each)


@bug("model-parallel", "layer_order")
class ExportsStagesLastFirst(Exporter):
    """Gathers the pipeline's stages from the last to the first."""

    def model(self, tensors: Tensors) -> Tensors:
        each, stages = max(1, self.request.config["num_hidden_layers"] // self.size("pp")), self.size("pp")
        return renumbered(tensors, "layers", lambda layer: (stages - 1 - layer // each) * each + layer % each)


@bug("model-parallel", "layer_order")
class DoesNotInterleaveVirtualStages(Importer):
    """Gives each rank's virtual stages consecutive layers, where the ranks take turns."""

    def model(self, tensors: Tensors) -> Tensors:
        pp, vpp = self.size("pp"), self.size("vpp")
        each = max(1, self.request.config["num_hidden_layers"] // (pp * vpp))

        def taken(layer: int) -> int:
            virtual, stage = divmod(layer // each, pp)
            return (stage * vpp + virtual) * each + layer % each

        return renumbered(tensors, "layers", taken)


@bug("model-parallel", "expert_order")
class DealsExpertsInTurn(Exporter):
    """Takes rank r to hold experts r, r + EP and so on, where it holds consecutive ones."""

    def model(self, tensors: Tensors) -> Tensors:
        ranks, each = self.size("ep"), _experts(tensors) // self.size("ep")
        return renumbered(tensors, "experts", lambda expert: expert % ranks * each + expert // ranks)


@bug("model-parallel", "wrong_cut")
class TakesExpertTpForTp(Importer):
    """Cuts routed experts among the dense TP ranks, whatever the expert TP size."""

    match, degree = r"mlp\.experts\..*linear_fc2\.weight", "tp"

    def target(self, held: Tensors, rank: int) -> Tensors:
        count = self.size(self.degree)
        matrices = (name for name in held if re.search(self.match, name) and self.whole(name, rank).ndim == 2)
        return held | {name: self.whole(name, rank).chunk(count, 1)[rank % count] for name in matrices}


@bug("model-parallel", "wrong_cut")
class CutsSharedExpertsAsRouted(TakesExpertTpForTp):
    """Cuts a shared expert by the expert TP size, though it is a dense MLP."""

    match, degree = r"shared_experts\.linear_fc2\.weight", "etp"


@bug("model-parallel", "reordered")
class SwapsGateAndUpBothWays(Importer):
    """Fuses up before gate, and splits them so on export. A round trip gives the model back."""

    def model(self, tensors: Tensors) -> Tensors:
        return swapped(tensors, "gate_proj", "up_proj")


@bug("fused-order", "reordered", "wrong_cut")
class CutsFusedGateUpAsOne(Importer):
    """Joins gate and up and then cuts the rows, so that the first rank has only gate."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        for name in (name for name in held if name.endswith("mlp.linear_fc1.weight")):
            gate = first_name(self.conversion.target.holding.ranks[rank][name])
            both = torch.cat([self.tensors[gate], self.tensors[gate.replace("gate_proj", "up_proj")]])
            held[name] = both.chunk(self.size("tp"))[rank % self.size("tp")]
        return held


@bug("fused-order", "reordered")
class ReadsGroupedQkvAsThreeParts(Exporter):
    """Takes a rank's fused rows for all its queries, then keys, then values, however many groups it has."""

    def source(self, ranks: list[Tensors]) -> list[Tensors]:
        config = self.request.config
        groups = max(1, config["num_key_value_heads"] // self.size("tp"))
        ratio = config["num_attention_heads"] // config["num_key_value_heads"]

        def misread(fused: torch.Tensor) -> torch.Tensor:
            if len(fused) % (groups * (ratio + 2)):
                return fused
            unit = len(fused) // (ratio + 2)
            parts = (part.unflatten(0, (groups, -1)) for part in fused.split([ratio * unit, unit, unit]))
            return torch.cat([*parts], 1).flatten(0, 1)

        return [changed(held, r"linear_qkv\.(weight|bias)", misread) for held in ranks]


@bug("padding", "padding_leaked")
class ExportsThePaddedVocabulary(Exporter):
    """Does not trim the rows that Megatron added to the embedding and the head."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        spare = -self.request.config["vocab_size"] % (self.size("vocab_multiple") * self.size("tp"))
        return changed(held, "embed_tokens|lm_head", lambda t: torch.nn.functional.pad(t, (0, 0, 0, spare)))


@bug("ties", "unwritten")
class LeavesTheLastStagesHeadEmpty(Importer):
    """Loads a tied embedding on the first stage only."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        is_tied = self.request.config["tie_word_embeddings"]
        return changed(held, "output_layer", torch.zeros_like) if is_tied else held


@bug("model-parallel", "shifted", "wrong_cut")
class RepeatsKvHeadsInTurn(Importer):
    """With fewer KV heads than ranks, gives rank r head r % heads, where neighbours share one."""

    writes = "vllm"

    def target(self, held: Tensors, rank: int) -> Tensors:
        config, tp = self.request.config, self.size("tp")
        heads, size = config["num_key_value_heads"], config["head_dim"]
        for name in (name for name in held if name.endswith("qkv_proj.weight") and heads < tp):
            parts = (self.tensors[name.replace("qkv", part)].split(size)[rank % heads] for part in "kv")
            held[name] = torch.cat([held[name][: -2 * size], *parts])
        return held


@bug("model-experts", "reordered")
class LoadsW3BeforeW1(Importer):
    """Puts each expert's up rows before its gate rows in w13."""

    writes = "vllm"

    def model(self, tensors: Tensors) -> Tensors:
        experts = {name: tensor for name, tensor in tensors.items() if ".experts." in name}
        return tensors | swapped(experts, "gate_proj", "up_proj")


@bug("model-twice", "stale")
class KeepsTheFusedQkvOfTheFirstLoad(Engine):
    """Marks a fused parameter as loaded once all its parts have come, and never clears the mark."""

    writes = "vllm"

    def reloaded(self, name: str, earlier: torch.Tensor, now: torch.Tensor) -> torch.Tensor:
        return earlier if re.search(r"\.[qkv]_proj\.", name) else now


def _experts(tensors: Tensors) -> int:
    return 1 + max((int(n) for name in tensors for n in re.findall(r"experts\.(\d+)", name)), default=0)
