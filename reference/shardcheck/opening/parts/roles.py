"""What the name of a file or folder says that it holds. Each pattern matches a whole name."""

import re

from shardcheck.models.accessories import files


def _names(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.DOTALL | re.IGNORECASE)


# Of tools and file managers, and no part of a checkpoint.
LITTER = _names(r"\.git|\.cache|__pycache__|\.ipynb_checkpoints|\.DS_Store|\._.*|\.shardcheck-partial-.*")
# Weights in a format that we read.
WEIGHTS = _names(r".*\.(safetensors|bin|pt|pth|ckpt|gguf)")
# Weights, or the index of weights, in a format that we do not.
FOREIGN_WEIGHTS = _names(
    r".*\.(h5|hdf5|keras|msgpack|onnx|onnx_data|onnx\.data|ot|ggml|tflite|mlmodel|pb|npy|npz|nemo|engine"
    r"|pte|pdparams|pdiparams|distcp|pkl|joblib|tar|zip|data-\d+-of-\d+)|\.zarray|zarr\.json"
    r"|manifest\.ocdbt"
)
# What a trainer needs to resume, and a model does not. Matched without the suffix.
TRAINING_STATE = _names(
    r"(optim|optimizer|distrib_optim|(lr_)?scheduler|(grad_)?scaler|sampler|dataloader|training_args|common"
    r"|(rng|random|extra|recipe|(latest_)?train|training|trainer)_states?)([_-](states?|dict|world_size|rank)|[_-]?\d+)*"
)
# A folder named `common` or `sampler` may well hold a model.
STATE_FOLDER = _names(r"(optim|optimizer|rng)(_states?)?(_\d+)?")
# The same model again, in another precision, format or naming.
SECOND_COPY = _names(
    r"consolidated.*|original|sharded|global_step\d+(_universal)?|iter_\d+|pytorch_model_fsdp.*"
)
# The names under which libraries look for a folder's own weights, and the component that each holds.
OWN_WEIGHTS = {
    "model": "model",
    "pytorch_model": "model",
    "diffusion_pytorch_model": "model",
    "adapter_model": "adapter",
}
# For people, or about how the files are cut. No weight means anything else when one of these changes.
REMARKS = _names(
    r"(readme|licen[cs]e|notice)(\.\w+)?|.*\.(md|log|png|jpe?g|gif|svg|pdf)|\.git\w+|events\.out\.tfevents.*"
    r"|fsdp_config\.json|latest(_universal)?|zero_to_fp32\.py|__\d+\.metadata"
)
# Compared key by key.
CONFIG = _names(r".*config.*\.json|(params|model_index|trainer_state|metadata)\.json")


def is_loaded(path: str) -> bool:
    """Whether a loader may read the file at this path, which holds no tensors."""
    name = path.rpartition("/")[2]
    return name.endswith((".json", ".jinja")) or bool(files.ANY.fullmatch(name) or files.CODE.fullmatch(name))
