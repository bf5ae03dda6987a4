"""What a step reads, and how it says that it does not fit that."""

from dataclasses import dataclass

from shardcheck.statements.steps import TRANSPOSED, Step
from shardcheck.tensors import views
from shardcheck.tensors.boxes import Shape

# In one value. `a, a -> a, axis=0` doubles them each time.
MAX_PIECES = 2**18


class Clash(Exception):
    """A step does not fit its operands. Whoever knows the statement turns this into a `Refusal`."""

    def __init__(self, message: str, code: str = "shape_mismatch", name: str = "") -> None:
        super().__init__(message)
        self.code, self.name = code, name


@dataclass(frozen=True, slots=True)
class Operand(views.Whole):
    """Stands for `step.inputs[index]` in the views of that step's outputs. Its name is for messages."""

    index: int

    def misfit(self, step: Step, problem: str) -> Clash:
        return Clash(f"{self} {problem}", name=step.inputs[self.index])

    def __str__(self) -> str:
        return f"{self.name} {list(self.shape)}"


def operand(step: Step, index: int, shape: Shape, dtype: str | None) -> Operand:
    return Operand(shape, dtype or "", repr(step.inputs[index].replace(TRANSPOSED, "^T")), index)


def check_piece_count(count: int) -> None:
    if count > MAX_PIECES:
        raise Clash(f"this makes a tensor of more than {MAX_PIECES} pieces", "limit_exceeded")
