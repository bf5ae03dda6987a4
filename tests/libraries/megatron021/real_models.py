"""Real models of megatron-core 0.21, built from a save's `args` by its own training code."""

from argparse import Namespace
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.activations import fast_gelu
from megatron.core.models.common.embeddings import RotaryEmbedding
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt import experimental_attention_variant_module_specs as variants
from megatron.core.models.gpt.gpt_layer_specs import (
    get_gpt_decoder_block_spec,
    get_gpt_layer_with_transformer_engine_submodules,
    get_gpt_mtp_block_spec,
)
from megatron.core.models.hybrid.hybrid_block import HybridStack, HybridStackSubmodules
from megatron.core.models.hybrid.hybrid_model import HybridModel
from megatron.core.ssm import mamba_mixer
from megatron.core.ssm.gated_delta_net.common import torch_l2norm
from megatron.core.ssm.mamba_layer import MambaLayer, MambaLayerSubmodules
from megatron.core.tensor_parallel import RowParallelLinear
from megatron.core.transformer import ModuleSpec, TransformerLayer, TransformerLayerSubmodules
from megatron.core.transformer.moe import moe_utils
from megatron.core.transformer.moe.experts import GroupedMLPSubmodules, TEGroupedMLP
from megatron.core.transformer.utils import make_sharded_tensors_for_checkpoint
from megatron.training.argument_utils import gpt_config_from_args
from torch.testing._internal.distributed.fake_pg import FakeStore

from shardcheck.forms.form import Form
from shardcheck.impls.megatron_on_cpu import layers, model_parallel, stand_ins

TOKENS = torch.tensor([[3, 31, 17, 30, 8, 23, 0, 26, 5, 11, 29, 14]])
# What needs a GPU, or only draws random numbers while it trains.
ON_A_CPU = {
    **dict.fromkeys(("gradient_accumulation_fusion", "masked_softmax_fusion", "bias_dropout_fusion"), False),
    **dict.fromkeys(("bias_swiglu_fusion", "bias_gelu_fusion"), False),
    **{"use_cpu_initialization": True, "no_persist_layer_norm": True},
    **{"moe_token_dispatcher_type": "allgather", "use_mamba_mem_eff_path": False},
    "gdn_kernel_backend": "torch",
}


def normed(x, weight, config):
    if config.normalization == "LayerNorm":
        x = x - x.mean(-1, keepdim=True)
    weight = weight + config.layernorm_zero_centered_gamma
    return torch.nn.functional.rms_norm(x, weight.shape, weight, config.layernorm_epsilon)


class Norm(layers.Norm):
    """TransformerEngine's, which unlike Megatron's own can be centred on zero."""

    def __init__(self, config, hidden_size, eps=1e-5):
        super().__init__(config, hidden_size, eps)
        self.config = config

    def forward(self, x):
        return normed(x, self.weight, self.config)


class NormAndColumn(layers.NormAndColumn):
    def forward(self, x, **options):
        return super().forward(normed(x, self.layer_norm_weight, self.config), **options)


class Duplicated(layers.Duplicated):
    def forward(self, x):
        return super().forward(x), None


class Provider(layers.Provider):
    def __init__(self, **options):
        super().__init__()

    def linear(self):
        return Duplicated

    def column_parallel_layer_norm_linear(self):
        return NormAndColumn

    def layer_norm(self, **options):
        return Norm

    def grouped_mlp_modules(self, is_grouped):
        if not is_grouped:
            return super(layers.Provider, self).grouped_mlp_modules(False)
        linears = GroupedMLPSubmodules(linear_fc1=layers.GroupedColumn, linear_fc2=layers.GroupedRow)
        return partial(TEGroupedMLP, submodules=linears)


class GatedNorm(torch.nn.Module):
    """Megatron's extends one of mamba-ssm's, and saves its weight so."""

    def __init__(self, width, dtype=None, **options):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width, dtype=dtype))

    def sharded_state_dict(self, prefix, sharded_offsets, metadata):
        groups = {"tp_group": self.tp_group, "dp_cp_group": metadata["dp_cp_group"]}
        return make_sharded_tensors_for_checkpoint(
            {"weight": self.weight}, prefix, {"weight": 0}, sharded_offsets, **groups
        )


def _convolved(x, weight, bias, **options):
    wide = torch.nn.functional.conv1d(
        x.mT, weight[:, None], bias, padding=weight.shape[1] - 1, groups=len(weight)
    )
    return torch.nn.functional.silu(wide[..., : x.shape[1]].mT), None


def _here(make, *sizes, device=None, **options):
    return make(*sizes, device=None if device == "cuda" else device, **options)


@contextmanager
def on_rank(settings=None, rank=0, world=1):
    """Among others that are only pretended, unless it is alone."""
    backend, store = ("gloo", dist.HashStore()) if world == 1 else ("fake", FakeStore())
    dist.init_process_group(backend, store=store, rank=rank, world_size=world)
    with ExitStack() as stack:
        stack.callback(dist.destroy_process_group)
        for context in (
            stand_ins(),
            patch("megatron.core.extensions.transformer_engine_spec_provider.TESpecProvider", Provider),
            patch("megatron.core.models.gpt.gpt_layer_specs.require"),
            patch("megatron.core.transformer.multi_latent_attention.TELinear", Duplicated),
            patch("megatron.core.transformer.multi_latent_attention.QuantizedTensor", Namespace),
            patch("torch.cuda.is_current_stream_capturing", bool),
            # The mixers' kernels. Mamba's never run.
            patch("megatron.core.ssm.gated_delta_net.common.HAVE_FLA", True),
            patch("megatron.core.ssm.gated_delta_net.gdn.causal_conv1d", _convolved),
            patch("megatron.core.ssm.gated_delta_net.gdn.l2norm", lambda x, dim, eps: torch_l2norm(x, eps)),
            patch("megatron.core.ssm.gated_delta_net.common.l2norm", torch_l2norm),
            patch.object(mamba_mixer, "HAVE_MAMBA_SSM", True),
            patch.object(mamba_mixer, "ExtendedRMSNorm", GatedNorm),
            patch.object(variants, "_get_backend_spec_provider", lambda config: Provider()),
            patch("torch.ones", partial(_here, torch.ones)),
            patch.object(moe_utils, "te_general_gemm", None, create=True),
            # Its cache is keyed by a GPU.
            patch.object(
                RotaryEmbedding, "_get_cached_emb", lambda own, *at, **_: own._get_emb_and_scale(*at[:2])
            ),
            model_parallel(settings or Form.parse("megatron").settings),
            torch.no_grad(),
        ):
            stack.enter_context(context)
        yield


def config_of(args, **fields):
    """`fields` are those of its config that no argument sets."""
    config = gpt_config_from_args(Namespace(**vars(args) | ON_A_CPU))
    if args.openai_gelu:
        # megatron-core ignores the flag, and Megatron-Bridge gives it this function.
        config.transformer.activation_func = fast_gelu
    for name, value in fields.items():
        setattr(config.transformer, name, value)
    return config


def built(args, **fields):
    """This rank's chunks."""
    if args.hybrid_layer_pattern:
        return [hybrid_of(args)]
    whole, chunks = config_of(args, **fields), []
    config, te = whole.transformer, args.transformer_impl != "local"
    for stage in range(vpp) if (vpp := config.virtual_pipeline_model_parallel_size) else [None]:
        if config.experimental_attention_variant:
            spec = variants.get_transformer_block_with_experimental_attention_variant_spec(config, stage)
        else:
            spec = get_gpt_decoder_block_spec(
                config, te, config.normalization, config.qk_l2_norm, vp_stage=stage
            )
        for layer in spec.layer_specs:
            layer.submodules.self_attention.submodules.core_attention = layers.Attention
        model = GPTModel(
            config,
            spec,
            whole.vocab_size,
            whole.seq_length,
            pre_process=parallel_state.is_pipeline_first_stage(ignore_virtual=False, vp_stage=stage),
            post_process=parallel_state.is_pipeline_last_stage(ignore_virtual=False, vp_stage=stage),
            mtp_block_spec=config.mtp_num_layers and get_gpt_mtp_block_spec(config, spec, te, vp_stage=stage),
            vp_stage=stage,
            rope_scaling=whole.rope_scaling,
            rope_scaling_factor=whole.rope_scaling_factor,
            **common_options(whole),
        )
        chunks.append(model.to(args.params_dtype).eval())
    return chunks


def hybrid_of(args):
    """Its own stack names TransformerEngine's classes, so this one has the halves of a GPT layer."""
    whole = config_of(args)
    config, kinds = whole.transformer, {}

    def half(layer, *names):
        return ModuleSpec(
            TransformerLayer, {}, TransformerLayerSubmodules(**{n: getattr(layer, n) for n in names})
        )

    for kind, experts in (("mlp_layer", None), ("moe_layer", config.num_moe_experts)):
        layer = get_gpt_layer_with_transformer_engine_submodules(
            experts, config.moe_grouped_gemm, config.qk_layernorm
        )
        kinds[kind] = half(layer, "pre_mlp_layernorm", "mlp", "mlp_bda")
        kinds["attention_layer"] = half(layer, "self_attention", "self_attn_bda")
    mixer = ModuleSpec(
        mamba_mixer.MambaMixer, {}, mamba_mixer.MambaMixerSubmodules(NormAndColumn, RowParallelLinear)
    )
    kinds["mamba_layer"] = ModuleSpec(MambaLayer, {}, MambaLayerSubmodules(mixer=mixer))
    spec = ModuleSpec(HybridStack, {}, HybridStackSubmodules(final_norm=Norm, **kinds))
    sizes = whole.vocab_size, whole.seq_length
    return HybridModel(config, spec, *sizes, args.hybrid_layer_pattern, **common_options(whole)).eval()


def common_options(whole):
    names = "share_embeddings_and_output_weights position_embedding_type rotary_percent rotary_base"
    return {name: getattr(whole, name) for name in (*names.split(), "seq_len_interpolation_factor")}


def sharded(chunk):
    group = parallel_state.get_data_parallel_group(with_context_parallel=True)
    return chunk.sharded_state_dict(metadata={"dp_cp_group": group})


def args_in(folder):
    return dist_checkpointing.load_common_state_dict(str(folder))["args"]


def loaded(folder, **changes):
    """On one rank, with the arguments that it was saved with."""
    args = Namespace(**vars(args_in(folder)) | changes)
    (model,) = built(args)
    # Under `te`, our files have state for norms that the stand-ins lack.
    model.load_state_dict(dist_checkpointing.load({"model": sharded(model)}, str(folder))["model"])
    return model, args


def logits_of(model):
    length = TOKENS.shape[1]
    return model(TOKENS, torch.arange(length)[None], None)


def save(model, args, folder):
    folder.mkdir()
    dist_checkpointing.save({"model": sharded(model), "args": args, "iteration": 7}, str(folder))
    return folder
