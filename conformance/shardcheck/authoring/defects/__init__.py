"""Changes to a request and its files. `audit` decides which codes, if any, a change earns.

Each kind is a function in this package, and its keyword arguments are the keys that a recipe gives.
Its docstring is its row in docs/reference/recipes.md.
"""

from shardcheck.authoring.defects import files, payloads, records
from shardcheck.authoring.defects.access import defect
from shardcheck.authoring.defects.records import edit_request

__all__ = ["defect", "edit_request", "files", "payloads", "records"]
