"""llama.cpp's converter scripts, run as they are but for their check of the tokenizer's hash.

That check knows a BPE tokenizer by the ids that it gives to one text, so only a published vocabulary can
pass it. `python -m shardcheck.impls.llama_cpp.converters SCRIPT ARGUMENT...` runs any copy of a script so.
"""

import logging
import os
import runpy
import sys
from functools import cache
from importlib import import_module
from importlib.metadata import version
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any
from unittest.mock import patch

from shardcheck.contract.errors import InputError, Unsupported
from shardcheck.kit.models import ModelRequest

SETTING = "LLAMA_CPP_SOURCE"
_HF, _LORA = "convert_hf_to_gguf.py", "convert_lora_to_gguf.py"


class HfToGguf:
    reads, engine = "hf", "llama-cpp"

    def __init__(self) -> None:
        self.version = version("llama-cpp-python")
        self._source = source_folder()
        self._conversion = _conversion(self._source)
        # The scripts would log every tensor.
        self._errors = BufferingHandler(capacity=100)
        logging.basicConfig(level=logging.ERROR, handlers=[self._errors])

    def convert_model(self, request: ModelRequest) -> Path:
        try:
            kind = self._conversion.get_model_class(request.config["architectures"][0])
        except NotImplementedError as error:
            raise Unsupported(str(error)) from error
        # transformers saves no layer for multi-token prediction, and the script must be told so.
        more = ["--no-mtp"] * kind.supports_mtp_export
        return self._run(_HF, request.checkpoint, request.output / "model.gguf", *more)

    def _run(self, script: str, folder: Path, file: Path, *more: str) -> Path:
        self._errors.flush()
        try:
            run(self._source / script, [str(folder), "--outtype=f32", f"--outfile={file}", *more])
        except SystemExit as stop:
            # They exit only to turn down what they cannot convert, and first log why.
            said = (record.getMessage() for record in self._errors.buffer)
            raise Unsupported(next(said, f"{script} exited with status {stop.code}")) from stop
        return file


class LoraToGguf(HfToGguf):
    """The answer is a folder with the base and the adapter, each in its own file."""

    reads = "hf:adapter=lora"

    def convert_model(self, request: ModelRequest) -> Path:
        super().convert_model(request)
        adapter, file = request.checkpoint / "adapter", request.output / "adapter.gguf"
        self._run(_LORA, adapter, file, f"--base={request.checkpoint}")
        return request.output


def source_folder() -> Path:
    folder = Path(os.environ.get(SETTING) or Path(sys.prefix, "share/llama.cpp")).expanduser().absolute()
    if not (folder / _HF).is_file():
        raise InputError(f"{folder} has no {_HF}; set {SETTING} to a checkout of llama.cpp")
    return folder


def run(script: Path, arguments: list[str]) -> None:
    base = _conversion(script.absolute().parent).TextModel
    recognise = base.get_vocab_base_pre

    def stand_in(model: Any, tokenizer: Any) -> Any:
        try:
            return recognise(model, tokenizer)
        except NotImplementedError:
            # Our tokenizers do split a text as GPT-2's does.
            return "gpt-2"

    with patch.object(base, "get_vocab_base_pre", stand_in), patch("sys.argv", [str(script), *arguments]):
        runpy.run_path(str(script), run_name="__main__")


@cache
def _conversion(source: Path) -> Any:
    """The scripts' own package, with the copy of gguf that belongs to it."""
    if not (source / "conversion").is_dir():
        raise InputError(f"{source} has no folder conversion, so it is no recent checkout of llama.cpp")
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    # The released gguf, which shardcheck may have imported, is older.
    for name in [name for name in sys.modules if name.partition(".")[0] == "gguf"]:
        del sys.modules[name]
    return import_module("conversion")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        run(Path(sys.argv[1]), sys.argv[2:])
    except InputError as error:
        sys.exit(str(error))
