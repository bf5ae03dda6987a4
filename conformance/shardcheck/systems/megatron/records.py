"""Where a save says which arguments its run had. Each record is given under Megatron-LM's names."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardcheck.checkpoints.files.archives import Archive
from shardcheck.checkpoints.files.values import load_entry, plain
from shardcheck.checkpoints.storage.files import SourceFile
from shardcheck.checkpoints.storage.locations import Location
from shardcheck.checkpoints.tensors.checkpoint import Checkpoint
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import naming
from shardcheck.systems.megatron import COMMON_STATE, RUN_CONFIG
from shardcheck.systems.megatron.arguments import IN_CONFIG
from shardcheck.systems.megatron.reader import args_of

# Megatron-Bridge undoes these before it saves.
GLU_INTERLEAVING = ("moe_mlp_glu_interleave_size", "moe_shared_expert_glu_interleave_size")
_VERL_FILE = "transformer_config.json"


def records_of(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """The fullest first. Bare megatron-core saves none. Raises `Refusal`."""
    return [record for record in _records(checkpoint) if record]


def _records(checkpoint: Checkpoint) -> Iterator[dict[str, Any]]:
    source, entries = checkpoint.source, checkpoint.extras.entries
    if source.is_folder and (common := _file(source.root / "common.pt")):
        yield _args_in(Archive(common.whole).load())
    elif COMMON_STATE in entries:
        held = load_entry(entries[COMMON_STATE])
        yield _args_in(held[0] if isinstance(held, list) and held else None)
    elif "args" in entries:
        yield _args_in({"args": load_entry(entries["args"])})
    yield args_of(checkpoint.extras)
    if source.is_folder and (file := _file(source.root / RUN_CONFIG)):
        model = _table(_table(_yaml(file)).get("model"))
        stated = _renamed(_table(model.get("transformer")) | model)
        yield {name: value for name, value in stated.items() if name not in GLU_INTERLEAVING}
    actor = source.path.parent if source.path.name == "model" else source.path
    if source.is_folder and (file := _file(actor / _VERL_FILE)):
        yield _renamed(_table(file.json()))


def _file(place: Location) -> SourceFile | None:
    return SourceFile(place) if place.kind() == "file" else None


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _args_in(common: object) -> dict[str, Any]:
    return _table(plain(_table(common).get("args")))


def _yaml(file: SourceFile) -> object:
    import yaml

    text = file.text()
    with naming(file.path):
        try:
            return yaml.safe_load(text)
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            raise Refusal(f"not valid YAML: {' '.join(str(error).split())}", "invalid_document") from error


def _renamed(config: Mapping[str, Any]) -> dict[str, Any]:
    """From the fields of a model's config. A function or a class is a table that names it."""
    names = {field: name for name, field in IN_CONFIG.items()}
    args = {names.get(key, key): _table(value).get("_target_", value) for key, value in config.items()}
    if (shares := args.pop("share_embeddings_and_output_weights", None)) is not None:
        args["untie_embeddings_and_output_weights"] = not shares
    return args
