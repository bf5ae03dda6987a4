"""What `torch.save` wrote: one file, or a Hugging Face folder from before safetensors."""

from shardcheck.checkpoints.files.archives import PRE_ZIP_MAGIC, ZIP_MAGIC, Archive
from shardcheck.checkpoints.files.state_dicts import add_state
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory
from shardcheck.systems.hf import folders as hub_folders
from shardcheck.systems.hf import hub_names

_MODEL = r"pytorch_model(-\d+-of-\d+)?\.bin"
_INDEX = "pytorch_model.bin.index.json"
_ADAPTER = "adapter_model.bin"


def detect(source: SourceFolder) -> bool:
    if source.is_folder:
        return bool(source.matching(_MODEL) or {_INDEX, _ADAPTER} & set(source.names))
    file = source.file(source.path.name)
    return file.read(0, min(file.size, len(PRE_ZIP_MAGIC))).startswith((ZIP_MAGIC, PRE_ZIP_MAGIC))


def read(source: SourceFolder) -> Inventory:
    builder = Builder()
    files = source.matching(_MODEL) if source.is_folder else source.names
    index = hub_folders.read_index(source, _INDEX) if _INDEX in source.names else None
    if index is not None:
        files = sorted(set(index.values()))
    elif source.is_folder:
        hub_folders.check_series(source, files)
    held = {file: _add_file(source, builder, file) for file in files}
    if index is not None:
        hub_folders.check_index(source, _INDEX, index, held)
    if source.is_folder and _ADAPTER in source.names:
        _add_file(source, builder, _ADAPTER)
    return builder.finish()


def _add_file(source: SourceFolder, builder: Builder, name: str) -> set[str]:
    file = source.file(name)
    component = hub_names.ADAPTER_COMPONENT if name == _ADAPTER else "model"
    return add_state(builder, file, Archive(file.whole).load(), component=component)
