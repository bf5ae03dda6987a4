"""Reading a valid case's stored checkpoint back into whole tensors."""

import numpy as np

from shardcheck.corpus.case import Case
from shardcheck.layouts.fragments import Fragment, parse
from shardcheck.layouts.positions import positions
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import NUMPY, Array


def stored_fragments(case: Case) -> list[tuple[Fragment, Array]]:
    """Each fragment with its payload, padding included. Empty if the operation has no fragments."""
    fragments = parse(case.request.get("fragments", []), list[Fragment])
    files = {name: tensorfile.decode(case.inputs[name]) for name in {f.payload_file for f in fragments}}
    return [(fragment, files[fragment.payload_file][fragment.payload_key]) for fragment in fragments]


def stored_tensors(case: Case) -> dict[str, Array]:
    tensors: dict[str, Array] = {}
    for fragment, payload in stored_fragments(case):
        empty = np.zeros(fragment.global_shape, NUMPY[fragment.dtype])
        whole = tensors.setdefault(fragment.logical_tensor_id, empty)
        whole.reshape(-1)[positions(fragment)] = payload[fragment.content.selector].reshape(-1)
    return dict(sorted(tensors.items()))
