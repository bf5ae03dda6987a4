"""The statement language, as far as text and names decide it. docs/reference/statements.md is normative."""

from shardcheck.contract.statements.expansion import expand
from shardcheck.contract.statements.files import read_statements, split_statements
from shardcheck.contract.statements.steps import Program, Step
from shardcheck.contract.statements.tables import Sharded

__all__ = ["Program", "Sharded", "Step", "expand", "read_statements", "split_statements"]
