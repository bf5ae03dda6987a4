"""Where the schemas and the built-in corpus are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# An installed package carries its data. A checkout keeps it at the top, where it is edited.
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent.parent

SCHEMAS = _ROOT / "schemas"
CASES = _ROOT / "cases"
