"""Whole recipes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hypothesis import assume, reject
from hypothesis import strategies as st

from shardcheck.authoring.recipes import make_cases, parse_recipe
from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import GRADES, PROFILES
from shardcheck.corpus.case import Case
from shardcheck.strategies import profiles
from shardcheck.strategies.chains import draw_chain
from shardcheck.strategies.choices import Choices
from shardcheck.strategies.damage import draw_defect
from shardcheck.strategies.placing import draw_layout
from shardcheck.strategies.tensors import draw_tensors

FUZZED_OPERATIONS = ("reshard", "manifest", "plan")
Document = dict[str, Any]


def layouts(shapes: Mapping[str, Sequence[int]], side: str = "source") -> st.SearchStrategy[Document]:
    """Values for a recipe's `source` or `target`, for tensors with these names and shapes."""
    if side not in ("source", "target"):
        raise ValueError(f"side must be 'source' or 'target', not {side!r}")
    return _layouts(shapes, side)


def recipes(
    *,
    operation: str = "reshard",
    grade: str | None = "values",
    features: Collection[str] | None = None,
    profile: str | None = None,
) -> st.SearchStrategy[Document]:
    """Recipes whose cases need only these features. A grade of None mixes all three."""
    return recipes_with_cases([operation], grade, features, profile).map(lambda pair: pair[0])


def recipes_with_cases(
    operations: Sequence[str], grade: str | None, features: Collection[str] | None, profile: str | None
) -> st.SearchStrategy[tuple[Document, list[Case]]]:
    """Each recipe with its valid case, and then its invalid one if it has a defect."""
    checked = [(operation, FUZZED_OPERATIONS) for operation in operations] + [
        (grade, GRADES),
        (profile, PROFILES),
    ]
    for value, known in checked:
        if value is not None and value not in known:
            raise ValueError(f"cannot generate {value!r}; choose from {', '.join(known)}")
    if (profile or grade not in (None, "values")) and "reshard" not in operations:
        raise ValueError("profiles and defects are generated only for reshard")
    return _recipes(operations, grade, features, profile)


@st.composite
def _layouts(draw: st.DrawFn, shapes: Mapping[str, Sequence[int]], side: str) -> Document:
    return draw_layout(Choices(draw, None), shapes, side)


@st.composite
def _recipes(
    draw: st.DrawFn,
    operations: Sequence[str],
    grade: str | None,
    features: Collection[str] | None,
    profile: str | None,
) -> tuple[Document, list[Case]]:
    choose = Choices(draw, features)
    if profile:
        recipe = draw(profiles.recipes(profile))
    else:
        weighted = [operation for operation in operations for _ in range(8 if operation == "reshard" else 1)]
        recipe = _valid(choose, choose.pick(weighted) if grade in (None, "values") else "reshard")
    cases = cases_of(recipe)
    assume(choose.allows(*cases[0].features))
    grade = grade or choose.pick(["values"] * 4 + list(GRADES))
    if grade == "values" or cases[0].operation != "reshard":
        return recipe, cases
    recipe = {**recipe, "defect": draw_defect(choose, cases[0].request, grade)}
    return recipe, cases_of(recipe)


def cases_of(recipe: Document) -> list[Case]:
    """Discards a draw that makes no fair case: a defect that does not fit, or a cast of an overflow."""
    try:
        return make_cases(parse_recipe(recipe))
    except InputError:
        reject()


def _valid(choose: Choices, operation: str) -> Document:
    recipe: Document = {"purpose": "Generated."} | (
        {} if operation == "reshard" else {"operation": operation}
    )
    if operation == "plan" or (operation == "reshard" and choose.sometimes("statements", one_in=3)):
        chain = draw_chain(choose)
        recipe |= {"statements": chain.statements, "tensors": chain.sources}
        outputs = {name: shape for name, (shape, _) in chain.outputs.items()}
    else:
        recipe["tensors"] = draw_tensors(choose)
        outputs = {name: tensor["shape"] for name, tensor in recipe["tensors"].items()}
    shapes = {name: tensor["shape"] for name, tensor in recipe["tensors"].items()}
    sides = {
        "source": {} if operation == "plan" else draw_layout(choose, shapes, "source"),
        "target": draw_layout(choose, outputs, "target"),
    }
    return recipe | {side: layout for side, layout in sides.items() if layout}
