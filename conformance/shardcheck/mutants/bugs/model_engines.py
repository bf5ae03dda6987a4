"""Mistakes of engines that pad experts for a kernel, or that sleep between two loads."""

import torch

from shardcheck.kit.outputs import read_output
from shardcheck.mutants.bugs.model_base import ModelConverter, Tensors, changed
from shardcheck.mutants.seeding import bug


def _unwritten(parameter: torch.Tensor) -> torch.Tensor:
    """No weight of a tiny model is zero, so its zeros are what no checkpoint holds."""
    return parameter.masked_fill(parameter == 0, 7)


class PaddingLoader(ModelConverter):
    writes = "vllm:pad_experts=16"


@bug("padding", "shifted", "unwritten")
class CutsExpertsByTheirPaddedSize(PaddingLoader):
    """Starts a rank's rows at a multiple of the padded size, so that later ranks miss some."""

    def model(self, tensors: Tensors) -> Tensors:
        settings = self.request.target_form.settings
        tp, multiple = settings["tp"] if settings["ep"] == 1 else 1, settings["pad_experts"]

        def taken(weight: torch.Tensor) -> torch.Tensor:
            own = len(weight) // tp
            padded = torch.cat([weight, weight.new_zeros(tp * multiple, weight.shape[1])])
            return torch.cat([rows[:own] for rows in padded.split(own + -own % multiple)[:tp]])

        return changed(tensors, r"experts\.\d+\.(gate_proj|up_proj|w1|w3)\.weight", taken)


@bug("padding", "reordered")
class PadsGateAndUpAsOne(PaddingLoader):
    """Puts all the padding after the up rows, where the kernel looks for half of it after the gate's."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return changed(held, "w13_weight", lambda fused: fused[:, (fused[0, :, 0] == 0).argsort(stable=True)])


@bug("padding", "padding_not_zero")
class LeavesExpertPaddingUnwritten(PaddingLoader):
    """Copies the checkpoint's rows into memory that it never cleared."""

    def target(self, held: Tensors, rank: int) -> Tensors:
        return changed(held, r"w(13|2)_weight", _unwritten)


class Sleeper(ModelConverter):
    """Has a buffer of its own, and gives it as a fresh engine has it and as the woken one does."""

    writes = "vllm"

    def target(self, held: Tensors, rank: int) -> Tensors:
        if not self.request.sleeps:
            return held
        table = self.request.config["rope_theta"] ** -torch.linspace(0, 1, 4)
        return self.woken(held | {"woken/rotary_emb.inv_freq": table}) | {"fresh/rotary_emb.inv_freq": table}

    def woken(self, held: Tensors) -> Tensors:
        return held


@bug("model-twice", "lost_in_sleep")
class WakesWithoutItsBuffers(Sleeper):
    """Frees all its memory as it sleeps, and counts on the load to fill it again."""

    def woken(self, held: Tensors) -> Tensors:
        return changed(held, "inv_freq", torch.zeros_like)


@bug("model-twice", "padding_not_zero")
class ZeroesPaddingOnlyOnce(Sleeper):
    """Clears the vocabulary's padding when it builds the model, and not when it wakes."""

    def woken(self, held: Tensors) -> Tensors:
        return changed(held, "embed_tokens|lm_head", _unwritten)


@bug("model-twice", "stale")
class RestoresBuffersAfterTheLoad(Sleeper):
    """Puts back the buffers that it saved before sleeping over those that it has just loaded."""

    def model(self, tensors: Tensors) -> Tensors:
        if not (self.request.sleeps and self.request.previous):
            return tensors
        return tensors | {
            k: v for k, v in read_output(self.request.previous).items() if "correction_bias" in k
        }
