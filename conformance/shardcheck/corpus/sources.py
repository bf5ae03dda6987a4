"""Reading a valid case's stored checkpoint back into whole tensors."""

from shardcheck.corpus.case import Case
from shardcheck.layouts.fragments import Fragment, parse
from shardcheck.layouts.grouping import grouped
from shardcheck.layouts.positions import joined
from shardcheck.tensors import tensorfile
from shardcheck.tensors.dtypes import Array


def stored_fragments(case: Case) -> list[tuple[Fragment, Array]]:
    """Each fragment with its payload, padding included. Empty if the operation has no fragments."""
    fragments = parse(case.request.get("fragments", []), list[Fragment])
    files = {name: tensorfile.decode(case.inputs[name]) for name in {f.payload_file for f in fragments}}
    return [(fragment, files[fragment.payload_file][fragment.payload_key]) for fragment in fragments]


def stored_tensors(case: Case) -> dict[str, Array]:
    contents = (
        (fragment, payload[fragment.content.selector]) for fragment, payload in stored_fragments(case)
    )
    tensors = grouped(contents, lambda pair: pair[0].logical_tensor_id)
    return dict(sorted((pieces[0][0].logical_tensor_id, joined(pieces)) for pieces in tensors))
