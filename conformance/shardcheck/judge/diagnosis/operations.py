"""These rules each know what one operation's tensors mean."""

from shardcheck.compare.causes import Finding
from shardcheck.compare.rules.precision import narrowed_on_the_way
from shardcheck.judge.diagnosis.scene import Piece


def adapter_scale(piece: Piece) -> Finding | None:
    """A loaded adapter's scale is one number, which shows no factor unless its name says what it is."""
    if not piece.name.endswith(".scale") or narrowed_on_the_way(piece):
        return None
    return Finding("scale", f"was multiplied by {float(piece.actual / piece.expected):.4g}")


def unmasked_tail(piece: Piece) -> Finding | None:
    """Blocks are named like `3/targets/labels`, beside their mask."""
    mask = piece.scene.case.tensors.get(piece.name.rpartition("/")[0] + "/position_mask")
    if mask is None or piece.wrong[mask].any():
        return None
    return Finding("tail_not_masked", "is wrong only in slots past the end of the sequence")
