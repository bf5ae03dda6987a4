"""One module for each format that can be written. A writer only lays files out; `resharding` fills them."""

from collections.abc import Callable

from shardcheck.checkpoints.arranging import Arrangement
from shardcheck.checkpoints.contents import Extras
from shardcheck.checkpoints.folder_plan import FolderPlan
from shardcheck.checkpoints.writers import dcp, huggingface, manifest

WRITERS: dict[str, Callable[[Arrangement, Extras], FolderPlan]] = {
    "shardcheck": manifest.lay_out,
    "hf": huggingface.lay_out,
    "dcp": dcp.lay_out,
}
