"""A case reaches a library only if its defect does."""

from contextlib import suppress

import pytest

from shardcheck import Unsupported
from shardcheck.tensors import tensorfile

EVERYTHING = {"files", "file_list", "boxes", "replicas", "targets"}
ROWS = {
    "tensors": {"w": [6, 2], "b": [3]},
    "source": {"mesh": {"tp": 3}, "shard": [{"match": "w", "dims": {"tp": 0}}]},
}
FILE = "rank-00001.safetensors"


def rows(kind, **keys):
    return ROWS | {"defect": {"kind": kind, **keys}}


def test_no_valid_case_is_declined_or_damaged(reshard_cases, request_of):
    valid = [case for case in reshard_cases if not case.codes]
    assert len(valid) > 100
    for case in valid:
        request = request_of(case)
        source = request.read_source()
        assert (source.damage, set(source.fragments)) == ((), set(request.fragments)), case.id


def test_every_invalid_case_is_declined_for_a_library_that_sees_nothing(reshard_cases, request_of):
    invalid = [case for case in reshard_cases if case.codes and "statements" not in case.features]
    assert len(invalid) > 50
    let_through = []
    for case in invalid:
        with suppress(Unsupported):
            request_of(case).read_source()
            let_through.append(case.id)
    assert not let_through


@pytest.mark.parametrize("writer", ["write_dcp", "write_hf", "write_ranks"])
def test_what_is_written_for_an_invalid_case_differs_from_its_twin(writer, reshard_cases, request_of):
    def written(case):
        folder = getattr(request_of(case), writer)()
        # DCP's metadata holds a random id.
        paths = [path for path in folder.iterdir() if path.name != ".metadata"]
        return {path.name: (path.is_symlink(), path.is_file() and path.read_bytes()) for path in paths}

    by_id, twins, carried = {case.id: case for case in reshard_cases}, {}, 0
    for case in reshard_cases:
        if case.codes and "statements" not in case.features:
            with suppress(Unsupported):
                files = written(case)
                if case.twin not in twins:
                    twins[case.twin] = written(by_id[case.twin])
                    assert twins[case.twin] == written(by_id[case.twin])
                assert files != twins[case.twin], case.id
                carried += 1
    assert carried >= 2


@pytest.mark.parametrize(
    ("recipe", "needs"),
    [
        (rows("missing_file", file=FILE), "files"),
        (rows("flip_bit", fragment="w@1"), "files"),
        (rows("drop_fragment", fragment="w@1"), "boxes"),
        (rows("rebox", fragment="w@1", offset=[1, 0]), "boxes"),
        (rows("retype_payload", fragment="w@1", dtype="int32", declare=True), "boxes"),
        (rows("flip_bit", fragment="b@1", reseal="all"), "replicas"),
        (rows("edit_target", target="rank0/w", set={"dtype": "float16"}), "targets"),
        (rows("edit_target", target="rank0/w", set={"element_offset": [1, 0]}), "targets"),
        (rows("edit_target", target="rank0/w", set={"logical_tensor_id": "v"}), "targets"),
        (rows("extra_file", file="old.safetensors", copy_of=FILE), "file_list"),
    ],
)
def test_a_defect_passes_only_to_a_library_that_sees_it(recipe, needs, request_of):
    request = request_of(recipe)
    assert request.read_source({needs, "files"}).fragments
    with pytest.raises(Unsupported):
        request.read_source(EVERYTHING - {needs})


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [
        (rows("drop_fragment", fragment="b@1"), "how many replicas"),
        (rows("duplicate_fragment", fragment="w@1"), "two equal boxes"),
        (rows("edit_fragment", fragment="w@*", set={"tie_group_id": "t"}), "ties"),
        (rows("edit_file_entry", file=FILE, set={"size": 1}), "listed sizes"),
        (rows("flip_bit", fragment="w@1", reseal="file"), "listed sizes"),
        (rows("rename_file", file=FILE, to=f"../{FILE}"), "file names"),
        (rows("unlist_file", file=FILE), "list of files"),
        (rows("reshape_payload", fragment="w@1", shape=[4]), "contradicts its record"),
        (rows("edit_fragment", fragment="w@1", set={"role": "x"}), "malformed"),
        (rows("special_file", file=FILE, become="fifo"), "FIFO"),
    ],
)
def test_some_defects_reach_no_library(recipe, reason, request_of):
    with pytest.raises(Unsupported, match=reason):
        request_of(recipe).read_source(EVERYTHING)


@pytest.mark.parametrize(
    ("defect", "kind"),
    [
        ({"kind": "truncate_file", "keep": -1}, "truncated"),
        ({"kind": "truncate_file", "keep": 20}, "truncated"),
        ({"kind": "truncate_file", "keep": 0}, "truncated"),
        ({"kind": "extend_file"}, "extended"),
        ({"kind": "overwrite_bytes", "at": 2, "text": "z"}, "bad_length"),
        ({"kind": "overwrite_bytes", "at": 8, "text": "z"}, "bad_header"),
    ],
)
@pytest.mark.parametrize("reseal", [False, True])
def test_damage_is_recognised_whether_or_not_the_hashes_were_renewed(defect, kind, reseal, request_of):
    source = request_of(rows(**defect, file=FILE, reseal=reseal)).read_source({"files"})
    assert [(damage.kind, damage.rank) for damage in source.damage] == [(kind, 1)]


def test_a_flip_changes_one_bit_of_the_same_piece_in_the_librarys_file(request_of, tmp_path):
    source = request_of(rows("flip_bit", fragment="w@1", element=2)).read_source({"files"})
    saved = {f.logical_tensor_id: source.array(f) for f in source.of_rank(1)}
    path = tmp_path / "theirs.safetensors"
    path.write_bytes(tensorfile.encode(saved))
    source.spoil({1: path})
    after = tensorfile.decode(path.read_bytes())
    assert after["b"].tobytes() == saved["b"].tobytes()
    assert (int.from_bytes(after["w"].tobytes()) ^ int.from_bytes(saved["w"].tobytes())).bit_count() == 1


@pytest.mark.parametrize("content", [None, b"", b"compressed"])
def test_damage_that_has_no_place_in_the_librarys_files_is_unsupported(content, request_of, tmp_path):
    source = request_of(rows("flip_bit", fragment="w@1")).read_source({"files"})
    if content is not None:
        (tmp_path / "theirs").write_bytes(content)
    with pytest.raises(Unsupported):
        source.spoil({1: tmp_path / "theirs"})


def test_an_absent_rank_is_a_gap_or_a_missing_file(request_of):
    request = request_of(rows("drop_fragment", fragment="*@2"))
    as_gap, as_file = request.read_source({"files", "boxes"}), request.read_source({"files"})
    assert (as_gap.world_size, as_gap.of_rank(2), as_gap.damage) == (3, [], ())
    assert [str(fragment.box) for fragment in as_file.of_rank(2)] == ["[0:3]", "[4:6, 0:2]"]
    assert [(damage.kind, damage.rank) for damage in as_file.damage] == [("missing", 2)]


def test_a_rank_that_rightly_holds_nothing_is_not_blamed_for_another_defect(request_of):
    recipe = rows("edit_target", target="rank0/w", set={"logical_tensor_id": "v"})
    request = request_of(recipe | {"source": {"mesh": {"dp": 2}, "deduplicate": True}})
    with pytest.raises(Unsupported, match="which tensors are wanted"):
        request.read_source({"files"})


def test_a_misspelt_sight_is_an_error_and_not_a_skip(request_of):
    with pytest.raises(ValueError, match="'box' is not one of files"):
        request_of(ROWS).read_source({"box"})


def test_one_sight_may_be_a_bare_string(request_of):
    request = request_of(rows("missing_file", file=FILE))
    assert request.read_source("files").damage == request.read_source({"files"}).damage != ()
    with pytest.raises(ValueError, match="'file' is not one of"):
        request.read_source("file")
