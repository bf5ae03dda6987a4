"""A state dict from `torch.save`: one file, or a Hugging Face folder from before safetensors."""

from collections.abc import Iterator

from shardcheck.checkpoints.formats.shared import hub_folders, hub_names
from shardcheck.checkpoints.formats.shared.archives import PRE_ZIP_MAGIC, ZIP_MAGIC, Archive
from shardcheck.checkpoints.storage.folders import SourceFolder
from shardcheck.checkpoints.tensors.inventory import Builder, Inventory, Payload
from shardcheck.contract.errors import Refusal
from shardcheck.contract.files import understanding

_MODEL = r"pytorch_model(-\d+-of-\d+)?\.bin"
_INDEX = "pytorch_model.bin.index.json"
_ADAPTER = "adapter_model.bin"
_SCALARS = (bool, int, float, str, bytes, type(None))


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
    state = Archive(file.whole).load()
    if not isinstance(state, dict):
        raise Refusal(f"{file.path}: does not hold a state dict", "corrupt_file")
    component = hub_names.ADAPTER_COMPONENT if name == _ADAPTER else "model"
    tensors = set()
    with understanding(file.path, "a state dict"):
        for path, value in leaves(state):
            key = ".".join(map(str, path))
            if not isinstance(value, Payload):
                builder.extras.left_behind.append(f"the value {key!r}, which is not a tensor")
                continue
            if key in tensors:
                raise ValueError(f"two tensors are named {key!r}")
            tensors.add(key)
            builder.add(key, value, component=component)
            builder.extras.key_paths[key] = path
    return tensors


def leaves(value: object, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], object]]:
    """Nested names are joined as DCP joins them."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, str(key)))
    elif isinstance(value, list | tuple) and any(not isinstance(v, _SCALARS) for v in value):
        for number, item in enumerate(value):
            yield from leaves(item, (*path, number))
    else:
        yield path, value
