import errno
import os
import subprocess
import sys
import threading

import pytest

from fastmlp import files
from fastmlp.files import write_atomically


def test_the_target_changes_only_when_the_block_ends(tmp_path):
    target = tmp_path / "model"
    target.write_text("old")
    with write_atomically(target) as temporary_path:
        temporary_path.write_text("new")
        assert target.read_text() == "old"
    assert target.read_text() == "new"
    assert list(tmp_path.iterdir()) == [target]


def test_a_failed_fsync_preserves_the_target(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    target = tmp_path / "model"
    target.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"), write_atomically(target) as temporary_path:
        temporary_path.write_text("new")
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_an_interrupt_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "model"):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def test_a_new_file_gets_default_permissions(tmp_path):
    (tmp_path / "ordinary").touch()
    with write_atomically(tmp_path / "model") as temporary_path:
        temporary_path.chmod(0o600)
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "ordinary").stat().st_mode


@pytest.mark.skipif(os.name == "nt", reason="Needs POSIX permissions and links")
def test_symlinks_and_permissions_are_preserved(tmp_path):
    target, link = tmp_path / "model", tmp_path / "latest"
    target.touch(0o640)
    link.symlink_to(target)
    with write_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)


def test_errors_name_the_target(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.+model"):
        write_atomically(tmp_path / "absent" / "model").__enter__()
    with pytest.raises(ValueError, match="directory"):
        write_atomically(tmp_path).__enter__()


def start_writer(path):
    """Start a process that writes to `path`, and finishes once its standard input is closed."""
    code = """if True:
        import sys
        from fastmlp.files import write_atomically
        with write_atomically(sys.argv[1]) as temporary_path:
            temporary_path.unlink()  # As libraries do that replace the file.
            temporary_path.write_text("other")
            print(flush=True)
            sys.stdin.read()
    """
    command = [sys.executable, "-c", code, path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


def write_text(path, text):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


@pytest.mark.parametrize("name", ["model", "a[1].csv.gz", "model.lock", "m" * 250 + ".h"])
def test_the_next_write_removes_the_files_of_a_killed_writer(name, tmp_path):
    target = tmp_path / name
    with start_writer(target) as process:
        process.kill()
    assert len(list(tmp_path.iterdir())) == 2
    write_text(target, "new")
    assert list(tmp_path.iterdir()) == [target]


def test_a_writer_in_another_process_is_not_disturbed(tmp_path):
    target = tmp_path / "model.lock"
    with start_writer(target) as process:
        write_text(target, "new")
        assert target.read_text() == "new"
    assert (process.returncode, target.read_text()) == (0, "other")
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_writer_in_the_same_process_is_not_disturbed(has_locks, tmp_path, monkeypatch):
    def raise_no_locks(file, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    if not has_locks:
        fcntl = pytest.importorskip("fcntl", reason="Windows has no flock")
        monkeypatch.setattr(fcntl, "flock", raise_no_locks)
    target = tmp_path / "model"
    with write_atomically(target) as temporary_path:
        temporary_path.write_text("outer")
        write_text(target, "inner")
    assert target.read_text() == "outer"
    assert list(tmp_path.iterdir()) == [target]


def test_a_target_that_is_briefly_open_is_replaced(tmp_path):
    target = tmp_path / "model"
    target.write_text("old")
    with write_atomically(target) as temporary_path:
        temporary_path.write_text("new")
        timer = threading.Timer(0.1, target.open("rb").close)
        timer.start()
    timer.join()
    assert target.read_text() == "new"


@pytest.mark.skipif(os.name != "nt", reason="Only Windows refuses to replace an open file")
def test_a_target_that_stays_open_is_named_and_preserved(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "REPLACE_TIMEOUT_SECONDS", 0.1)
    target = tmp_path / "predictions.xlsx"
    target.write_text("old")
    message = r"open in another program.*predictions\.xlsx"
    with target.open("rb"), pytest.raises(PermissionError, match=message):
        write_text(target, "new")
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]
