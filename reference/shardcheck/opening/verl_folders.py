"""verl's folders, in which the model lies some levels down: `global_step_N/actor/model/dist_ckpt`."""

from shardcheck.checkpoints.files import iterations
from shardcheck.checkpoints.storage.folders import SourceFolder

_DIST, _HF = "dist_ckpt", "huggingface"
_MEGATRON_FILES = ("ckpt_contents.json", "transformer_config.json")
_WEIGHTS = r".*\.(safetensors|distcp)|pytorch_model.*\.bin|model_world_size_.*\.pt"


def latest_step(source: SourceFolder) -> SourceFolder:
    """The step that a run's tracker names, or else the folder itself. Raises `Refusal`."""
    if iterations.is_tracked(source) and source.matching(r"global_step_[0-9]+"):
        return SourceFolder(source.root / f"global_step_{iterations.latest_number(source)}")
    return source


def has_parts(source: SourceFolder) -> bool:
    """Whether it is a step's folder, or a Megatron actor's."""
    return _has_folder(source, "actor") or _has_folder(source, _DIST) or _is_split(source)


def actor_of(source: SourceFolder) -> tuple[SourceFolder, list[str]]:
    """The folder of the actor's weights and config, and the folders that were passed on the way there."""
    source, passed = latest_step(source), []
    for name in ("actor", "model", _HF):
        if source.matching(_WEIGHTS) or not _has_folder(source, name):
            continue
        inner = SourceFolder(source.root / name)
        # Beside a torch_dist folder that has the weights, `huggingface` has only the config.
        leads_on = {"actor": True, "model": _is_split(source), _HF: inner.matching(_WEIGHTS)}
        if leads_on[name]:
            passed += [other for other in source.names if other != name and _has_folder(source, other)]
            source = inner
    return source, passed


def enter_weights(source: SourceFolder) -> None:
    """Of what `actor_of` gives."""
    if _has_folder(source, _DIST) and not source.matching(_WEIGHTS):
        source.subfolder(_DIST)


def _is_split(source: SourceFolder) -> bool:
    """From verl 0.9, the model, the optimizer and the rest each have a folder."""
    return _has_folder(source, "model") and any(name in source.names for name in _MEGATRON_FILES)


def _has_folder(source: SourceFolder, name: str) -> bool:
    return source.is_folder and name in source.names and (source.root / name).kind() == "folder"
