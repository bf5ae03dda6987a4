"""Mistakes of converters between the forms that keep Hugging Face's names."""

import re

import torch

from shardcheck.mutants.bugs.model_base import Engine, ModelConverter, Tensors, changed, renumbered, swapped
from shardcheck.mutants.seeding import bug


@bug("model-experts", "reordered")
class StacksUpBeforeGate(ModelConverter):
    """Fuses each expert as up and then gate."""

    writes = "hf-stacked"

    def target(self, held: Tensors, rank: int) -> Tensors:
        separate = "gpt_oss" not in self.request.config["model_type"]
        return changed(held, r"gate_up_proj$", lambda t: t.roll(t.shape[1] // 2, 1) if separate else t)


@bug("model-experts", "reordered")
class LeavesGateAndUpInHalves(ModelConverter):
    """Gives gpt-oss all of gate and then all of up, where it has them in alternate columns."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return changed(held, r"gate_up_proj$", lambda t: torch.cat([t[..., ::2], t[..., 1::2]], -1))


@bug("model-experts", "permuted")
class LeavesSquareExpertsUntransposed(ModelConverter):
    """Transposes a stack of down projections only if its shape shows that it needs it."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return changed(held, r"experts\.down_proj$", lambda t: t.mT if t.shape[1] == t.shape[2] else t)


@bug("model-experts", "expert_order")
class StacksExpertsInTextOrder(ModelConverter):
    """Sorts the experts' names as text, so that expert 10 comes before expert 2."""

    writes = "hf-stacked"

    def target(self, held: Tensors, rank: int) -> Tensors:
        return changed(held, r"experts\.\w+_proj$", lambda t: t[sorted(range(len(t)), key=str)])


@bug("model-experts", "reordered")
class UnstacksAlternateRows(ModelConverter):
    """Takes a stacked expert's even rows for gate and its odd rows for up, as gpt-oss has its columns."""

    reads = "hf-stacked"

    def source(self, ranks: list[Tensors]) -> list[Tensors]:
        return [changed(ranks[0], r"gate_up_proj$", lambda t: torch.cat([t[:, ::2], t[:, 1::2]], 1))]


@bug("model-experts", "other_tensor")
class TakesW2ForUp(ModelConverter):
    """Takes Mixtral's w1, w2 and w3 for gate, up and down, which only their shapes would give away."""

    reads = "hf-stacked"

    def target(self, held: Tensors, rank: int) -> Tensors:
        is_square = self.request.config.get("intermediate_size") == self.request.config.get("hidden_size")
        return swapped(held, ".w2.", ".w3.") if is_square else held


@bug("model-experts", "expert_order")
class UnstacksTheFirstExpertEachTime(ModelConverter):
    """Makes each expert's tensors in a loop that never moves on from the first."""

    reads = "hf-stacked"

    def model(self, tensors: Tensors) -> Tensors:
        return renumbered(tensors, "experts", lambda _: 0)


@bug("model-names", "other_tensor")
class SwapsKeysAndValues(ModelConverter):
    """Maps k_proj to v_proj and back."""

    def model(self, tensors: Tensors) -> Tensors:
        return swapped(tensors, "k_proj", "v_proj")


@bug("model-names", "layer_order")
class RenumbersLayersSortedAsText(ModelConverter):
    """Numbers the layers afresh in the order of their names, in which 10 comes before 2."""

    reads = "dcp"

    def model(self, tensors: Tensors) -> Tensors:
        order = sorted(range(self.request.config.get("num_hidden_layers", 0)), key=str)
        return renumbered(tensors, "layers", lambda layer: order[layer] if layer < len(order) else layer)


@bug("model-names", "misnamed")
class RenamesTwice(ModelConverter):
    """Puts the language model's prefix before a key that already has it."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        prefix = "language_model."
        return {name.replace(f"{prefix}layers", f"{prefix * 2}layers"): t for name, t in held.items()}


@bug("model-names", "misnamed")
class NamesMtpAsAnotherModelDoes(ModelConverter):
    """Writes DeepSeek's MTP layer under Qwen's name for one."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        last = f"model.layers.{self.request.config.get('num_hidden_layers')}."
        return {name.replace(last, "mtp.layers.0."): tensor for name, tensor in held.items()}


@bug("model-names", "dropped")
class KeepsOnlyWeights(ModelConverter):
    """Copies the tensors whose names end in `weight`, and so loses biases."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return {name: tensor for name, tensor in held.items() if name.endswith("weight")}


@bug("model-names", "dropped")
class DropsTheVisionTower(ModelConverter):
    """Converts the language model alone, whatever else the model has."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return {name: tensor for name, tensor in held.items() if ".visual." not in name}


@bug("ties", "other_tensor")
class TiesEveryHead(ModelConverter):
    """Writes the embedding as the head, though the model does not tie them."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return held | {"lm_head.weight": next(t for name, t in held.items() if "embed_tokens" in name)}


@bug("uneven-shards", "shard_only")
class WritesTheFirstShardOnly(ModelConverter):
    """Takes the model for unsharded, and writes what rank 0 has."""

    reads = "dcp"

    def target(self, held: Tensors, rank: int) -> Tensors:
        return self.held[0]


@bug("uneven-shards", "shard_order")
class JoinsRanksInTextOrder(ModelConverter):
    """Sorts the rank files by name, so that rank 10 comes before rank 2."""

    reads = "dcp:replicas=1"

    def source(self, ranks: list[Tensors]) -> list[Tensors]:
        ordered = [ranks[rank] for rank in sorted(range(len(ranks)), key=str)]
        even = [name for name in ranks[0] if len({held[name].shape for held in ranks}) == 1]
        return [
            held | {name: other[name] for name in even} for held, other in zip(ranks, ordered, strict=True)
        ]


@bug("replicas", "replicas_joined")
class JoinsEveryReplica(ModelConverter):
    """Concatenates the parameters of all ranks, though some are copies of others."""

    reads = "dcp"

    def target(self, held: Tensors, rank: int) -> Tensors:
        model = self.conversion.source.model
        sharded = (n for n in self.held[0] if n in model.tensors and not model.tensors[n].buffer)
        return held | {name: torch.cat([one[name] for one in self.held]) for name in sharded}


@bug("dtype", "dtype_changed")
class CastsTheRouterBias(ModelConverter):
    """Casts every tensor to bfloat16, also one that the model keeps in float32."""

    output_dtype = "bfloat16"

    def target(self, held: Tensors, rank: int) -> Tensors:
        return changed(held, "", torch.Tensor.bfloat16)


@bug("dtype", "dtype_changed")
class PassesBfloat16ThroughFloat16(ModelConverter):
    """Takes bfloat16 to NumPy, which lacks it, by way of float16."""

    def model(self, tensors: Tensors) -> Tensors:
        return changed(tensors, "", lambda t: t.half().bfloat16() if t.dtype == torch.bfloat16 else t)


@bug("dtype", "cast_truncated")
class CastsModelsByDroppingBits(ModelConverter):
    """Makes bfloat16 of float32 by dropping the low half of each element."""

    output_dtype = "bfloat16"

    def model(self, tensors: Tensors) -> Tensors:
        def truncated(tensor: torch.Tensor) -> torch.Tensor:
            return (tensor.float().view(torch.int32) & -(2**16)).view(torch.float32)

        return changed(tensors, "weight$", truncated)


@bug("model-twice", "source_changed")
class ShiftsNormsInPlace(ModelConverter):
    """Exports the right values, but takes 1 from each of the source's norms while it does."""

    reads = "dcp"

    def target(self, held: Tensors, rank: int) -> Tensors:
        changed(self.request.state_dict(0), "norm", lambda tensor: tensor.sub_(1))
        return held


@bug("model-names", "offset")
class CentresNormsOnZero(ModelConverter):
    """Takes 1 from each norm, as for a model whose norms are centred on zero."""

    def model(self, tensors: Tensors) -> Tensors:
        return changed(tensors, r"norm\.weight", lambda tensor: tensor - 1)


@bug("model-twice", "stale")
class LoadsExpertsOnlyOnce(Engine):
    """Loses the experts' weight loaders after the first load, and skips them in the second."""

    def reloaded(self, name: str, earlier: torch.Tensor, now: torch.Tensor) -> torch.Tensor:
        return earlier if re.search(r"\.experts\.", name) else now


@bug("model-twice", "stale")
class AddsIntoItsParameters(Engine):
    """Loads by adding to parameters that it zeroed when they were made."""

    def reloaded(self, name: str, earlier: torch.Tensor, now: torch.Tensor) -> torch.Tensor:
        return earlier + now
