"""The statement language, as far as text and names decide it. docs/reference/statements.md is normative."""

from shardcheck.statements.expansion import expand
from shardcheck.statements.files import read_statements, split_statements
from shardcheck.statements.steps import Program, Step
from shardcheck.statements.tables import Sharded

__all__ = ["Program", "Sharded", "Step", "expand", "read_statements", "split_statements"]
