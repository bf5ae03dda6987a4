from shardcheck.corpus.discovery import load_corpus
from shardcheck.report.pictures import Pictures
from tests.helpers import cases_of
from tests.report.samples import CASES

BY_ID = {case.id: case for case in CASES}


def grids(case, wrong_elements=None):
    return [panel.grids[0] for panel in Pictures(case).panels(wrong_elements or {})]


def test_each_piece_has_a_letter_and_its_ranks():
    source, target = grids(BY_ID["rows/to-columns"])
    assert source.rows == ("aaaaaa", "aaaaaa", "bbbbbb", "bbbbbb")
    assert target.rows == ("aaabbb",) * 4
    assert target.legend == (("a", "[0:4, 0:3] on rank 0"), ("b", "[0:4, 3:6] on rank 1"))


def test_a_gap_shows():
    (gap,) = (case for case in CASES if case.codes)
    assert grids(gap)[0].rows[2:] == ("......", "......")


def test_wrong_elements_are_marked_at_their_place_in_the_whole_tensor():
    source, target, answer = grids(BY_ID["rows/to-columns"], {"rank1/w": [0, 5]})
    assert (source.wrong, target.wrong, answer.wrong) == ((), ((0, 3), (1, 5)), ((0, 0), (1, 2)))


def test_wrong_padding_is_marked_in_the_answer_alone():
    _, target, answer = grids(BY_ID["padded/vocabulary"], {"rank1/w": [1, 5]})
    assert answer.rows == ("  ", "  ", "__")
    assert (target.wrong, answer.wrong) == (((3, 1),), ((0, 1), (2, 1)))


def test_a_flat_range_is_unflattened():
    target = {"mesh": {"dp": 2}, "flat": [{"match": "*", "over": "dp"}]}
    (case,) = cases_of({"family": "a", "name": "b", "tensors": {"w": [3, 3]}, "target": target})
    grid = grids(case, {"rank1/w": [0, 1]})[1]
    assert (grid.rows, grid.wrong) == (("aaa", "aab", "bbb"), ((1, 2), (2, 0)))


def test_the_window_on_a_large_tensor_holds_the_first_wrong_element():
    (case,) = cases_of({"family": "a", "name": "b", "tensors": {"w": [50, 40]}})
    grid = grids(case, {"rank0/w": [49 * 40 + 33]})[1]
    assert (grid.note, grid.wrong) == ("rows 48:50 of 50; columns 32:40 of 40", ((1, 1),))


def test_a_wrong_tensor_is_drawn_however_many_come_before_it():
    (case,) = cases_of({"family": "a", "name": "b", "tensors": {f"w{n}": [2] for n in range(9)}})
    target = Pictures(case).panels({"rank0/w8": [1]})[1]
    assert (target.grids[0].title, target.note) == ("w8 float32 [2]", "And 3 more tensors.")


def test_sources_are_listed_in_the_order_of_their_targets():
    tensors = {name: [2] for name in "abc"}
    (case,) = cases_of({"family": "a", "name": "b", "tensors": tensors, "statements": ["a -> z"]})
    for wrong, sources, targets in [({}, "bca", "bcz"), ({"rank0/c": [0]}, "cba", "cbz")]:
        source, target, *_ = Pictures(case).panels(wrong)
        assert ["".join(grid.title[0] for grid in side.grids) for side in (source, target)] == [
            sources,
            targets,
        ]


def test_positions_and_names_that_the_case_does_not_have_are_left_out():
    case = BY_ID["rows/to-columns"]
    assert grids(case, {"rank1/w": [12, 10**30], "other": [0]}) == grids(case)


def test_every_built_in_case_can_be_drawn_with_every_element_wrong():
    for case in load_corpus().cases.values():
        wrong = {name: range(min(tensor.size, 64)) for name, tensor in case.tensors.items()}
        panels = Pictures(case).panels(wrong)
        marked = any(grid.wrong for panel in panels for grid in panel.grids)
        assert panels and all(panel.grids or panel.note for panel in panels), case.id
        assert marked == any(wrong.values()), case.id
