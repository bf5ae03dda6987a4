"""The defects of a request that may have statements: all the others, and a changed statement."""

from shardcheck.authoring import defects
from shardcheck.authoring.defect_kinds import Kinds
from shardcheck.authoring.draft import Draft
from shardcheck.contract.errors import InputError

defect = Kinds(defects.defect)


@defect("structure")
def edit_statement(draft: Draft, line: int, to: str | tuple[str, ...]) -> None:
    """Replace a statement, counted from 1, with another, with several or with none."""
    statements = draft.request["statements"]
    if not 1 <= line <= len(statements):
        raise InputError(f"line: there are {len(statements)} statements")
    statements[line - 1 : line] = [to] if isinstance(to, str) else to
