import errno

import pytest

from bishop_hw.errors import InputError
from bishop_hw.files import atomic_file, atomic_folder


def contents(folder):
    """Everything below `folder`, hidden or not. A folder has None."""
    return {
        path.relative_to(folder).as_posix(): path.read_text() if path.is_file() else None
        for path in folder.rglob("*")
    }


def test_a_file_appears_only_when_it_is_whole(tmp_path):
    path = tmp_path / "new" / "a b"
    for text, before in ("first", None), ("second", "first"):
        with atomic_file(path) as scratch:
            scratch.write_text(text)
            assert contents(tmp_path).get("new/a b") == before
        assert contents(tmp_path) == {"new": None, "new/a b": text}


def test_a_folder_appears_only_when_it_is_whole(tmp_path):
    with atomic_folder(tmp_path / "out") as scratch:
        (scratch / "a").write_text("new")
        assert not (tmp_path / "out").exists()
    assert contents(tmp_path) == {"out": None, "out/a": "new"}


def test_a_folder_keeps_the_files_of_other_names(tmp_path):
    for name in "a", "notes":
        (tmp_path / name).write_text("old")
    with atomic_folder(tmp_path) as scratch:
        (scratch / "sub").mkdir()
        for name in "a", "sub/b":
            (scratch / name).write_text("new")
    assert contents(tmp_path) == {"a": "new", "notes": "old", "sub": None, "sub/b": "new"}


@pytest.mark.parametrize(
    ("fault", "raised", "message"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt, None),
        (OSError(errno.ENOSPC, ""), InputError, "Cannot write .*No space left on device. Choose"),
    ],
    ids=["interrupt", "full_disk"],
)
@pytest.mark.parametrize(
    ("atomic", "name"),
    [(atomic_file, "a"), (atomic_file, "new"), (atomic_folder, "."), (atomic_folder, "new")],
)
def test_a_failed_write_changes_nothing(tmp_path, atomic, name, fault, raised, message):
    (tmp_path / "a").write_text("old")
    with pytest.raises(raised, match=message), atomic(tmp_path / name) as scratch:
        (scratch / "a" if atomic is atomic_folder else scratch).write_text("half")
        raise fault
    assert contents(tmp_path) == {"a": "old"}


@pytest.mark.parametrize(
    ("atomic", "name", "message"),
    [
        (atomic_folder, "file", "is a file. Give a folder to write to"),
        (atomic_folder, "file/out", "Cannot write .*out: .*Choose another place"),
        (atomic_file, "file/out", "Cannot write .*out: .*Choose another place"),
        (atomic_file, "folder", "folder is a folder. Remove it, or write to another place"),
    ],
)
def test_a_place_of_the_wrong_kind_is_refused(tmp_path, atomic, name, message):
    (tmp_path / "file").write_text("old")
    (tmp_path / "folder").mkdir()
    with pytest.raises(InputError, match=message), atomic(tmp_path / name) as scratch:
        scratch.touch()
    assert contents(tmp_path) == {"file": "old", "folder": None}
