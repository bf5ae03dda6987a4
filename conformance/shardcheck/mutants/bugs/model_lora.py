"""Mistakes of converters that merge an adapter into a whole model."""

from collections.abc import Iterator

import torch

from shardcheck.corpus.peft_sites import weight_sites
from shardcheck.models.adapter import Adapted, Adapter
from shardcheck.mutants.bugs.model_base import ModelConverter, Tensors, changed
from shardcheck.mutants.seeding import bug


class Merger(ModelConverter):
    """Misreads the adapter."""

    reads = "hf:adapter=lora"

    def source(self, ranks: list[Tensors]) -> list[Tensors]:
        adapter = self.conversion.source.model.adapter
        assert adapter
        # What is missing is left for the reference to refuse.
        is_whole = all(name in ranks[0] for name in self.conversion.source.model.tensors)
        return [ranks[0] | self.misread(adapter, ranks[0])] if is_whole else ranks

    def misread(self, adapter: Adapter, held: Tensors) -> Tensors:
        raise NotImplementedError

    def rescaled(self, adapter: Adapter, held: Tensors, **believed: object) -> Tensors:
        """As if the config had these values."""
        model = self.conversion.source.model
        right, wrong = (weight_sites({**adapter.config, **keys}, model) for keys in ({}, believed))
        return {
            p.b: held[p.b] * (wrong[name].scale / right[name].scale) for name, p in adapter.adapted.items()
        }

    def stacked(self, adapter: Adapter) -> Iterator[tuple[Adapted, int]]:
        """Each pair of factors on stacked experts, and the number of experts."""
        for name, pair in adapter.adapted.items():
            if len(shape := self.conversion.source.model.in_memory[name].shape) == 3:
                yield pair, shape[0]


@bug("adapter-keys", "not_merged")
class SavesTheBaseAsMerged(Merger):
    """Finds none of the adapter's keys, so B stays at zero and the "merged" weights equal the base's."""

    def misread(self, adapter: Adapter, held: Tensors) -> Tensors:
        return changed(held, "lora_B", torch.zeros_like)


@bug("adapter-keys", "not_merged")
class MergesOnlyLinearLayers(Merger):
    """Knows nothing of `target_parameters`, and leaves the experts as they were."""

    def misread(self, adapter: Adapter, held: Tensors) -> Tensors:
        return changed(held, r"experts\..*lora_B", torch.zeros_like)


@bug("lora-scale", "scale")
class MergesModelsWithoutRsLora(Merger):
    """Divides alpha by the rank, whatever `use_rslora` says."""

    def misread(self, adapter: Adapter, held: Tensors) -> Tensors:
        return self.rescaled(adapter, held, use_rslora=False)


@bug("lora-scale", "scale")
class MergesModelsWithOneScale(Merger):
    """Takes every scale from `r` and `lora_alpha`, and ignores the patterns."""

    def misread(self, adapter: Adapter, held: Tensors) -> Tensors:
        return self.rescaled(adapter, held, rank_pattern={}, alpha_pattern={})


@bug("lora-scale", "scale")
class TakesTheExpertsRankFromTheShape(Merger):
    """Divides alpha by the rows of A, which has the ranks of all the experts."""

    def misread(self, adapter: Adapter, held: Tensors) -> Tensors:
        return {pair.b: held[pair.b] / count for pair, count in self.stacked(adapter)}


@bug("model-experts", "expert_delta")
class GivesAllExpertsOneDelta(Merger):
    """Works out the first expert's delta, and adds it to the whole stack."""

    def misread(self, adapter: Adapter, held: Tensors) -> Tensors:
        first = {}
        for pair, count in self.stacked(adapter):
            first[pair.a] = held[pair.a].chunk(count)[0].repeat(count, 1)
            first[pair.b] = held[pair.b][:, ::count].repeat_interleave(count, 1)
        return first


@bug("adapter-keys", "saved_ignored")
class IgnoresSavedModules(Merger):
    """Merges the pairs, and keeps the base's head and norm in place of the trained ones."""

    def misread(self, adapter: Adapter, held: Tensors) -> Tensors:
        return {copy: held[name] for name, copy in adapter.saved.items()}


@bug("adapter-keys", "saved_ignored")
class IgnoresTheTrainedEmbedding(Merger):
    """Takes a saved head from the adapter, but never looks for a saved embedding."""

    reads = "hf:adapter=lora-embedding"

    def misread(self, adapter: Adapter, held: Tensors) -> Tensors:
        return {copy: held[name] for name, copy in adapter.saved.items() if "embed" in name}


@bug("ties", "other_tensor")
class KeepsTheHeadTied(Merger):
    """Writes the trained embedding into the weight that the head shares."""

    reads = "hf:adapter=lora-embedding"

    def misread(self, adapter: Adapter, held: Tensors) -> Tensors:
        return {}

    def model(self, tensors: Tensors) -> Tensors:
        return tensors | {head: tensors[owner] for head, owner in self.conversion.source.model.ties.items()}


class Mixer(Merger):
    """Gives each adapter of a mix a wrong share."""

    reads = "hf:adapter=lora-mix"

    def misread(self, adapter: Adapter, held: Tensors) -> Tensors:
        pairs = ((each, pair) for each in adapter.mix for pair in each.adapted.values())
        return {pair.b: held[pair.b] * self.factor(each, adapter) for each, pair in pairs}

    def factor(self, adapter: Adapter, first: Adapter) -> float:
        raise NotImplementedError


@bug("lora-scale", "scale")
class LosesTheSignOfWeights(Mixer):
    """Gives A and B each the root of the weight's size, so an adapter that is to be subtracted is added."""

    def factor(self, adapter: Adapter, first: Adapter) -> float:
        return -1 if adapter.weight < 0 else 1


@bug("lora-scale", "scale")
class MixesWithTheFirstScale(Mixer):
    """Reads only the first adapter's config, and uses its rank and alpha for all."""

    def factor(self, adapter: Adapter, first: Adapter) -> float:
        own, used = (each.config["lora_alpha"] / each.config["r"] for each in (adapter, first))
        return float(used / own)
