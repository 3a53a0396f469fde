"""Paths and file objects; a save that fails leaves the previous file whole."""

import errno
import gzip
import io
import os
import signal
import stat
import subprocess
import sys
import threading

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import stacklite as sl
from tests.storage.samples import sample
from tests.storage.support import sample_file, saved
from tests.support import fit

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def stack():
    return sample("multilabel").stack


@pytest.fixture
def path(tmp_path):
    (tmp_path / "größe 1.stack").write_bytes(b"previous")
    return tmp_path / "größe 1.stack"


def assert_untouched(path):
    assert path.read_bytes() == b"previous"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("spell", [str, lambda path: path])
def test_paths(stack, path, spell):
    sl.save(stack, spell(path))
    assert path.read_bytes() == sample_file("multilabel")
    assert list(path.parent.iterdir()) == [path]
    assert list(sl.load(spell(path)).members) == [
        sl.read_manifest(spell(path))["stack"]["members"][0]["name"]
    ]


class Trickle(io.RawIOBase):
    """A stream that cannot seek, and moves a hundred bytes at a time."""

    def __init__(self):
        self.data = bytearray()

    def write(self, data):
        self.data += data[:100]
        return len(data[:100])

    def readinto(self, buffer):
        part = self.data[:100]
        buffer[: len(part)], self.data = part, self.data[100:]
        return len(part)


def test_streams(stack):
    stream = Trickle()
    sl.save(stack, stream)
    assert stream.data == sample_file("multilabel")
    assert list(sl.load(stream).members) == ["forest"]
    assert not stream.closed


def test_a_stack_after_other_bytes_is_read_from_where_the_file_stands():
    file = io.BytesIO(b"header" + sample_file("multilabel"))
    file.seek(6)
    assert list(sl.load(file).members) == ["forest"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda stack: sl.save("a.stack", stack), "expected a fitted stack"),
        (lambda stack: sl.save(stack, io.StringIO()), "binary mode, not StringIO"),
        (lambda stack: sl.save(stack, 3), "binary mode, not int"),
        (lambda stack: sl.save(stack, io.BytesIO(), pickles="no"), "must be True or False"),
        (lambda stack: sl.load(b"PK"), "wrap bytes in io.BytesIO"),
        (lambda stack: sl.load(io.BytesIO(), allow_pickle="false"), "allow_pickle must be True or False"),
    ],
)
def test_wrong_arguments(stack, call, message):
    with pytest.raises(sl.StackliteError, match=message):
        call(stack)


def test_the_systems_errors_name_the_users_path(stack, tmp_path):
    for call in (sl.load, lambda path: sl.save(stack, path)):
        with pytest.raises(FileNotFoundError, match="nowhere.a.stack"):
            call(tmp_path / "nowhere" / "a.stack")
    with pytest.raises((IsADirectoryError, PermissionError)):
        sl.save(stack, tmp_path)
    assert not list(tmp_path.iterdir())


@posix
def test_a_full_disk(stack, path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            sl.save(stack, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_untouched(path)


def test_an_interrupt(stack, path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sl.save(stack, path)
    assert_untouched(path)


@posix
def test_a_kill_in_the_middle_of_writing(path):
    script = """if True:
        import io, resource, signal, sys, stacklite as sl
        stack = sl.load(io.BytesIO(sys.stdin.buffer.read()))
        sys.dont_write_bytecode = True
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the process dies at its 1,000th byte
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        sl.save(stack, sys.argv[1])
    """
    done = subprocess.run([sys.executable, "-c", script, path], input=sample_file("multilabel"))
    assert done.returncode == -signal.SIGXFSZ
    assert path.read_bytes() == b"previous"
    assert [draft.stat().st_size for draft in path.parent.glob(".stacklite-*.tmp")] == [1000]


@posix
def test_the_file_is_flushed_before_the_rename_and_its_folder_after(stack, path, monkeypatch):
    flushes = []

    def note(descriptor):
        status = os.fstat(descriptor)
        flushes.append(("folder" if stat.S_ISDIR(status.st_mode) else status.st_size, path.stat().st_size))

    monkeypatch.setattr(os, "fsync", note)
    sl.save(stack, path)
    size = len(sample_file("multilabel"))
    assert flushes == [(size, len(b"previous")), ("folder", size)]


@posix
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_links_and_permissions_stay(stack, path, mode):
    path.chmod(mode)
    (link := path.with_name("latest")).symlink_to(path.name)
    sl.save(stack, link)
    assert link.is_symlink()
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (sample_file("multilabel"), mode)


@posix
def test_a_named_pipe_is_written_to_and_not_replaced(stack, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=sl.save, args=(stack, pipe), daemon=True)
    writer.start()
    assert list(sl.load(pipe).members) == ["forest"]
    writer.join()
    assert pipe.is_fifo()


@pytest.mark.parametrize("mode", ["r+b", "a+b", "ab", "wb"])
def test_saving_into_an_open_file_leaves_one_readable_stack(stack, path, mode):
    path.write_bytes(sample_file("mixed"))
    with path.open(mode) as file:
        for _ in range(2):
            sl.save(stack, file)
            assert path.read_bytes() == sample_file("multilabel")


def test_a_stack_after_other_bytes_is_saved_over_in_its_place(stack):
    file = io.BytesIO(b"header" + sample_file("mixed"))
    file.seek(6)
    sl.load(file)
    sl.save(stack, file)
    assert file.getvalue() == b"header" + sample_file("multilabel")


def test_a_compressed_stream(stack, path):
    with gzip.open(path, "wb") as file:
        sl.save(stack, file)
    with gzip.open(path) as file:
        assert list(sl.load(file).members) == ["forest"]


def test_a_read_only_file_is_left_alone(stack, path):
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only.*1.stack"):
        sl.save(stack, path)
    assert_untouched(path)


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only the superuser can give a file away")
@pytest.mark.parametrize("may_give_away", [True, False])
def test_the_owner_stays(stack, path, monkeypatch, may_give_away):
    def refuse(*arguments):
        raise PermissionError

    os.chown(path, 1234, 5678)
    if not may_give_away:
        monkeypatch.setattr(os, "chown", refuse)
    sl.save(stack, path)
    assert (path.stat().st_uid, path.stat().st_gid, path.read_bytes()) == (
        1234,
        5678,
        sample_file("multilabel"),
    )
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_worker_that_is_forked_after_loading_answers():
    X = np.random.default_rng(0).normal(size=(600, 30))
    near = make_pipeline(FunctionTransformer(np.cbrt), KNeighborsRegressor())
    script = """if True:
        import io, os, signal, sys, stacklite as sl
        stack = sl.load(io.BytesIO(sys.stdin.buffer.read()), allow_pickle=True)
        if not os.fork():
            signal.alarm(20)
            sl.predict(stack, [0.0] * 30)
            os._exit(0)
        sys.exit(os.wait()[1])
    """
    data, threads = saved(fit(X, X[:, 0], near, cv=2, meta=Ridge())), {"OMP_NUM_THREADS": "2"}
    assert (
        subprocess.run([sys.executable, "-c", script], input=data, env=os.environ | threads).returncode == 0
    )
