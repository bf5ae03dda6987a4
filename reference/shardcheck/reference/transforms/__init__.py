"""Planning statements: which source boxes, under which operations, make a box of a target."""

from shardcheck.reference.transforms.answering import answer_plan
from shardcheck.reference.transforms.pieces import Entry
from shardcheck.reference.transforms.planner import Planner, output_tensors
from shardcheck.statements import Sharded, read_statements
from shardcheck.tensors.boxes import Box

__all__ = ["Box", "Entry", "Planner", "Sharded", "answer_plan", "output_tensors", "read_statements"]
