"""A write replaces a file whole or not at all, and still reaches pipes, descriptors and links."""

import errno
import os
import stat
import sys
from pathlib import Path

import pytest

import strop
from strop.files import writing

posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX's links, pipes and permissions")


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "old.txt").write_bytes(b"old")
    return path


def write_new(path):
    with writing(path, "the page") as file:
        file.write(b"new")


def test_a_failed_write_names_its_cause_and_leaves_the_old_file(old):
    message = r"cannot write the page .*old.txt: No space left on device; make room"
    with pytest.raises(strop.Error, match=message), writing(old, "the page") as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert old.read_bytes() == b"old" and list(old.parent.iterdir()) == [old]


def test_an_interrupted_write_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), writing(tmp_path / "new.txt", "the page"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["missing/new.txt", "missing/", ".", "old.txt/new.txt"])
def test_a_path_that_cannot_be_a_file_is_refused(old, name):
    with pytest.raises(strop.Error, match="choose another path"):
        write_new(f"{old.parent}/{name}")
    assert list(old.parent.iterdir()) == [old]


@posix
def test_a_link_and_the_permissions_are_kept(old):
    old.chmod(0o640)
    (link := old.with_name("link")).symlink_to(old.name)
    write_new(link)
    assert link.is_symlink() and old.read_bytes() == b"new" and stat.S_IMODE(old.stat().st_mode) == 0o640


@posix
def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_new(pipe)
        assert reader.read() == b"new" and pipe.is_fifo()


@posix
def test_a_descriptor_of_a_regular_file_is_written_to(old):
    with old.open("r+b") as file:
        write_new(f"/dev/fd/{file.fileno()}")
        file.seek(0)
        assert file.read() == b"new"


def test_a_file_that_is_a_mount_point_is_written_in_place(old, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(Path, "replace", busy)
    write_new(old)
    assert old.read_bytes() == b"new" and list(old.parent.iterdir()) == [old]
