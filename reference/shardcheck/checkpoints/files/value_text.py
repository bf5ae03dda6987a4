"""An unpickled value as a short text. Values that differ never have the same one."""

import hashlib
import re
from collections import OrderedDict

import numpy as np

from shardcheck.checkpoints.files.archives import Storage
from shardcheck.checkpoints.files.pickles import Record, StandIn, is_a
from shardcheck.checkpoints.storage.files import Blob
from shardcheck.checkpoints.storage.memory import HeldFile
from shardcheck.checkpoints.tensors.inventory import Payload
from shardcheck.checkpoints.tensors.windows import span, view
from shardcheck.reference.geometry import Window
from shardcheck.tensors.dtypes import itemsize

_LONGEST, _SHOWN = 120, 40
# One module, as other versions of Python, NumPy and the protocol name it.
_MODULES = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "pathlib._local": "pathlib",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}


def text_of(value: object, inside: tuple[int, ...] = ()) -> str:
    """`inside` has the ids of the records that hold it."""
    text = _whole_text(value, inside)
    if len(text) <= _LONGEST:
        return text
    return f"{text[:_SHOWN]}... sha256:{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()}"


def blob_text(blob: Blob) -> str:
    sha256 = hashlib.sha256()
    for block in blob.blocks():
        sha256.update(block)
    return f"sha256:{sha256.hexdigest()}"


def bytes_of(value: object) -> bytes | None:
    """Protocol 2 has no bytes, and writes them as a call."""
    if isinstance(value, Record) and type(value).kind == "_codecs.encode" and value.state is None:
        match value.args:
            case (str(text), "latin1") if max(text, default="") <= "\xff":
                return text.encode("latin1")
    return value if isinstance(value, bytes) else None


def _whole_text(value: object, inside: tuple[int, ...]) -> str:
    if (data := bytes_of(value)) is not None:
        return repr(data) if len(data) <= _LONGEST else f"bytes sha256:{hashlib.sha256(data).hexdigest()}"
    match value:
        case Record():
            return _record_text(value, inside)
        case StandIn():
            return f"{_MODULES.get(value.module, value.module)}.{value.name}"
        case Payload():
            return _tensor_text(value)
        case Storage():
            return f"storage({value.dtype}, {blob_text(value.blob)})"
        case dict():
            items = [f"{text_of(key, inside)}: {text_of(item, inside)}" for key, item in dict.items(value)]
            return "{" + ", ".join(items if isinstance(value, OrderedDict) else sorted(items)) + "}"
        case set() | frozenset():
            return "set(" + ", ".join(sorted(text_of(each, inside) for each in value)) + ")"
        case list() | tuple():
            listed = ", ".join(text_of(each, inside) for each in value)
            return f"[{listed}]" if isinstance(value, list) else f"({listed}{',' * (len(value) == 1)})"
        case int() if value.bit_length() > 256:
            return hex(value)
    return repr(value)


def _record_text(record: Record, inside: tuple[int, ...]) -> str:
    if id(record) in inside:
        return f"<the object {len(inside) - inside.index(id(record))} above>"
    if (number := _numpy_number(record)) is not None:
        return number
    inside = (*inside, id(record))
    parts = [text_of(each, inside) for each in record.args]
    more = {
        "keywords": record.keywords or None,
        "state": record.state,
        "items": record.pairs,
        "elements": record.elements,
    }
    parts += [f"{label}={text_of(part, inside)}" for label, part in more.items() if part is not None]
    return f"{text_of(record.called or type(record), inside)}({', '.join(parts)})"


def _numpy_number(record: Record) -> str | None:
    """Schedulers often leave one as the learning rate."""
    if not (is_a(record, "scalar") and type(record).module.startswith("numpy.") and record.state is None):
        return None
    match record.args:
        case (Record(args=(str(code), *_), state=(_, "<" | "|", *_)), stored):
            data = bytes_of(stored)
            if re.fullmatch("[iu][1248]|f[248]|b1", code) and data and len(data) == int(code[1]):
                number = np.frombuffer(data, f"<{code}")[0]
                return f"numpy.{number.dtype}({number.item()!r})"
    return None


def _tensor_text(tensor: Payload) -> str:
    if not isinstance(tensor.file, HeldFile):
        raise ValueError("a tensor is used as a key")
    sha256, size = hashlib.sha256(), itemsize(tensor.dtype)
    if tensor.nbytes:
        window = Window(0, tensor.shape, tensor.strides)
        stored = memoryview(tensor.file.read(tensor.start, span(window) * size))
        sha256.update(view(stored, 0, window, size).tobytes())
    flags = ", conjugate" * tensor.conjugate + ", negative" * tensor.negative
    return f"tensor({tensor.dtype} {list(tensor.shape)}{flags}, sha256:{sha256.hexdigest()})"
