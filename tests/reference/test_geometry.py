import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from shardcheck.contract.errors import Refusal
from shardcheck.reference.box_index import BoxIndex
from shardcheck.reference.coverage import check_coverage
from shardcheck.reference.geometry import flat_boxes, intersection
from shardcheck.tensors.boxes import Box

SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)


def draw_box(data, shape):
    offset = tuple(data.draw(st.integers(0, size - 1)) for size in shape)
    return Box(offset, tuple(data.draw(st.integers(1, n - a)) for a, n in zip(offset, shape, strict=True)))


@settings(max_examples=300)
@given(SHAPES, st.integers(0, 5), st.data())
def test_coverage_names_the_first_element_that_is_not_held_once(shape, count, data):
    boxes = [draw_box(data, shape) for _ in range(count)]
    holders = np.zeros(shape, int)
    for box in boxes:
        holders[box.selector] += 1
    bad = np.argwhere(holders != 1).tolist()
    expected = ("coverage_overlap" if holders[tuple(bad[0])] else "coverage_gap", True) if bad else None
    try:
        found = check_coverage("w", shape, boxes)
    except Refusal as refusal:
        found = refusal.code, f"element {bad[0]}" in str(refusal)
    assert found == expected


@given(SHAPES, st.data())
def test_a_flat_range_is_its_boxes_in_order(shape, data):
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    start, stop = sorted(data.draw(st.integers(0, numbers.size)) for _ in range(2))
    assert [n for box in flat_boxes(shape, start, stop) for n in numbers[box.selector].flat] == list(
        range(start, stop)
    )


@given(st.data())
def test_the_index_finds_exactly_the_boxes_that_meet_a_query(data):
    # Courses of bricks, each with its joints somewhere else.
    bricks = [Box((row, start), (1, 3)) for row in range(9) for start in range(row % 3, 18, 3)]
    query = draw_box(data, (9, 20))
    found = sorted(brick for _, brick in BoxIndex([(brick, brick) for brick in bricks]).meeting(query))
    assert found == [brick for brick in bricks if intersection(brick, query)]
