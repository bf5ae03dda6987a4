"""Planning statements: which source boxes, under which operations, make a box of a target."""

from shardcheck.contract.boxes import Box
from shardcheck.contract.statements import Sharded, read_statements
from shardcheck.reference.transforms.answering import answer_plan
from shardcheck.reference.transforms.pieces import Entry
from shardcheck.reference.transforms.planner import Planner, output_tensors

__all__ = ["Box", "Entry", "Planner", "Sharded", "answer_plan", "output_tensors", "read_statements"]
