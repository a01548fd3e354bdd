import itertools
import json
import os
import random
import subprocess
import sys
from contextlib import suppress

import pytest

import strop
from strop.cli.main import main
from strop.tuning.document import decode, encode
from strop.tuning.entries import Entry, Key, Place, Timing, Tuning
from strop.tuning.file import read_tuning, replace_entries, update_tuning
from tests.support.toy_backend import toy_network

KEY = Key("CpuAcc", "a processor", "conv", "float32[1,8]", 1)
ENTRY = Entry({"rows": 4, "group": (2, 1), "fused": True, "order": "rows"}, 2, 30, 12.5, 10, ({"rows": 2},), ("ab12",))
TUNING = Tuning({KEY: ENTRY}, {Place("0f", "a processor", "GpuAcc", "a card", 2): Timing(1, 80.5)})
TEXT = encode(TUNING)


def test_a_file_reads_back_even_after_an_editor_has_saved_it():
    assert decode(TEXT, "f") == TUNING
    assert decode(b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n"), "f") == TUNING
    assert decode(json.dumps(json.loads(TEXT), indent=4).encode("utf-16"), "f") == TUNING


@pytest.mark.parametrize(
    "content, words",
    [
        (b"lws\nactivation_layer_f32_32_112_G76_MP12;4;2;1\n", "Arm NN tuning file"),
        (b"lws wbsm\r\ngemm_G76_MP12;4;2;1;-1\r\n", "Arm NN tuning file"),
        (b"activation_layer_f32_32_112;0;0;0\n", "Arm NN tuning file"),
        (TEXT.replace(b'"version": 1', b'"version": 2, "more": 1'), "newer Strop"),
        (TEXT[:-20], "damaged"),
        (TEXT.replace(b"12.5", b"NaN"), "bad field 'before_us'"),
        (TEXT.replace(b'"tried"', b'"note": 1, "tried"'), "bad field 'note'"),
        (b'{"name": "a package"}', "not a tuning file"),
        (b"\x1c\0\0\0TFL3\xff\xfe", "not a tuning file"),
        (b"[" * 100_000, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_understood_is_named_and_never_overwritten(world, path, capsys, content, words):
    path.write_bytes(content)
    for use in (lambda: strop.tune(toy_network(), path), lambda: strop.Session(toy_network(), tuning=path)):
        with pytest.raises(strop.Error, match=words):
            use()
    (good := path.with_name("good.json")).write_bytes(TEXT)
    assert main(["tuning", "merge", str(good), "-o", str(path)]) == 1
    assert words in capsys.readouterr().err
    assert path.read_bytes() == content
    assert not world.compiled


def test_mutated_files_are_read_or_refused():
    generator, read = random.Random(0), 0
    for _ in range(2000):
        start = generator.randrange(len(TEXT))
        piece = generator.choice([b"", b"0", b"-", b"[]", b"{}", b'"', b"null", b"e999", b"\xff", b"true"])
        with suppress(strop.Error):
            tuning = decode(TEXT[:start] + piece + TEXT[start + generator.randrange(5) :], "f")
            assert decode(encode(tuning), "f") == tuning
            read += 1
    assert 100 < read < 1900


@pytest.mark.parametrize("name", ["missing/file.json", ".", "file/below.json", ""])
def test_an_unwritable_path_fails_before_tuning(world, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(strop.Error, match="tuning file"):
        strop.tune(toy_network(), name)
    assert not world.compiled
    assert os.listdir() == ["file"]


def test_a_read_only_file_fails_before_tuning(world, path):
    path.write_bytes(TEXT)
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("this user may write to any file")
    with pytest.raises(strop.Error, match="cannot write"):
        strop.tune(toy_network(), path)
    assert not world.compiled


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    path.write_bytes(TEXT)
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(strop.Error, match="No space left"):
        update_tuning(path, Tuning({KEY._replace(problem="other"): ENTRY}))
    assert path.read_bytes() == TEXT
    assert not list(path.parent.glob("*.partial"))


def test_links_and_permissions_survive_a_write(path):
    path.touch(0o640)
    (link := path.with_name("link.json")).symlink_to(path)
    update_tuning(link, TUNING)
    assert link.is_symlink() and read_tuning(path) == TUNING
    assert path.stat().st_mode & 0o777 == 0o640


WRITER = """
import sys
from strop.tuning.entries import Entry, Key, Tuning
from strop.tuning.file import replace_entries
print(flush=True)
input()
for n in range(40):
    replace_entries(sys.argv[1], {Key("B", sys.argv[2], "f", str(n), 1): Entry({}, 1, 1, 1, 1)}, Tuning())
"""


def test_two_processes_writing_one_file_both_keep_their_entries(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", WRITER, path, "first"], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", WRITER, path, "second"], **pipes) as second,
    ):
        first.stdout.readline(), second.stdout.readline()
        for writer in (first, second):
            writer.stdin.write(b"\n")
            writer.stdin.flush()
    assert len(read_tuning(path).entries) == 80


def test_a_better_entry_from_another_process_is_not_replaced(path):
    update_tuning(path, TUNING)
    replace_entries(path, {KEY: Entry({"rows": 1}, 1, 5, 2, 1)}, known=Tuning())
    assert read_tuning(path) == TUNING


def test_merging_keeps_the_more_thorough_entry_in_any_order(tmp_path, capsys):
    thorough, other = Entry({"rows": 8}, 3, 200, 12, 9), KEY._replace(device="another processor")
    files = []
    for tuning in (TUNING, Tuning({KEY: thorough}), Tuning({KEY: Entry({}, 1, 3, 12, 5), other: ENTRY})):
        update_tuning(file := tmp_path / f"{len(files)}.json", tuning)
        files.append(str(file))
    for number, order in enumerate(itertools.permutations(files)):
        assert main(["tuning", "merge", *order, "-o", str(joined := tmp_path / f"joined{number}")]) == 0
        assert read_tuning(joined) == Tuning({KEY: thorough, other: ENTRY}, TUNING.placements)
    assert main(["tuning", "show", str(joined)]) == 0
    shown = capsys.readouterr().out
    assert all(words in shown for words in ("CpuAcc on another processor", "1.33x", "rows=8", "GpuAcc on a card"))
