"""llama.cpp runs a GGUF file, or a folder with a model's file and those of its LoRA adapters."""

import ctypes
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import llama_cpp as api
import numpy as np
from numpy.typing import ArrayLike

# It would start a debugger whenever it aborts.
os.environ.setdefault("GGML_NO_BACKTRACE", "1")
_ERROR_LEVEL = 4
_errors: list[str] = []


def _log(level: int, text: bytes, _: object) -> None:
    if level == _ERROR_LEVEL:
        _errors.append(text.decode(errors="replace").strip())


_LOG = api.llama_log_callback(_log)


def logits(checkpoint: Path, token_ids: list[int]) -> ArrayLike:
    _errors.clear()
    api.llama_log_set(_LOG, None)
    api.llama_backend_init()
    model_file, adapter_files = _files(checkpoint)
    with ExitStack() as stack:
        model = _made(api.llama_model_load_from_file(bytes(model_file), api.llama_model_default_params()))
        stack.callback(api.llama_model_free, model)
        context = _made(api.llama_init_from_model(model, _exact(len(token_ids), _threads(model_file))))
        stack.callback(api.llama_free, context)
        if adapters := [_made(api.llama_adapter_lora_init(model, bytes(file))) for file in adapter_files]:
            pointers = (api.llama_adapter_lora_p_ctypes * len(adapters))(*adapters)
            strengths = (ctypes.c_float * len(adapters))(*[1] * len(adapters))
            _made(api.llama_set_adapters_lora(context, pointers, len(adapters), strengths) == 0)
        tokens = (api.llama_token * len(token_ids))(*token_ids)
        batch = api.llama_batch_get_one(tokens, len(token_ids))
        batch.logits = (ctypes.c_int8 * len(token_ids))(*[1] * len(token_ids))
        _made(api.llama_decode(context, batch) == 0)
        width = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        return np.ctypeslib.as_array(api.llama_get_logits(context), (len(token_ids), width)).copy()


def _exact(length: int, threads: int) -> Any:
    """Its defaults, but for the cache and flash attention, which would round to float16."""
    settings = api.llama_context_default_params()
    settings.n_ctx = settings.n_batch = settings.n_ubatch = length
    settings.type_k = settings.type_v = api.GGML_TYPE_F32
    settings.flash_attn_type = api.LLAMA_FLASH_ATTN_TYPE_DISABLED
    settings.n_threads = settings.n_threads_batch = threads
    return settings


def _threads(file: Path) -> int:
    """On a tiny model, more than one would only wait for each other."""
    if (setting := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return max(1, int(setting))
    return 1 if file.stat().st_size < 2**26 else os.cpu_count() or 1


def _made(result: Any) -> Any:
    if not result:
        raise RuntimeError(f"llama.cpp: {_errors[0] if _errors else 'failed, and logged no reason'}")
    return result


def _files(checkpoint: Path) -> tuple[Path, list[Path]]:
    if not checkpoint.is_dir():
        return checkpoint, []
    from gguf import GGUFReader

    models, adapters = list[Path](), list[Path]()
    for file in sorted(checkpoint.glob("*.gguf")):
        kinds = GGUFReader(file).fields
        # llama.cpp finds the other parts of a split file from the first.
        if "general.architecture" in kinds and not file.name.startswith("mmproj"):
            (adapters if "adapter.type" in kinds else models).append(file)
    if len(models) != 1:
        raise ValueError(f"{checkpoint.name} holds {len(models)} GGUF models, and llama.cpp runs one")
    return models[0], adapters
