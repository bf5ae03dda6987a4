"""What a plug-in adds an architecture or a form with. docs/guides/adding-a-model.md describes it."""

from shardcheck.models.architecture import Architecture, tiny
from shardcheck.models.architectures.blocks import NORMS, attention, decoder, gated_mlp
from shardcheck.models.catalogue import add_architecture
from shardcheck.models.model import Model
from shardcheck.models.roles import Conventions
from shardcheck.models.tables import experts, module, only_if, tensor, under
from shardcheck.systems.added.layout import add_form
from shardcheck.tensors import views

__all__ = [
    "NORMS",
    "Architecture",
    "Conventions",
    "Model",
    "add_architecture",
    "add_form",
    "attention",
    "decoder",
    "experts",
    "gated_mlp",
    "module",
    "only_if",
    "tensor",
    "tiny",
    "under",
    "views",
]
