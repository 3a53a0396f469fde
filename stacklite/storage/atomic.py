"""Replacing a file so that a reader, or a crash, finds the old contents or the new and nothing between."""

import os
import stat
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Write beside `path`, flush to the disk, then rename. Links are followed and permissions kept."""
    old = os.stat(path) if os.path.exists(path) else None
    if old and not stat.S_ISREG(old.st_mode):
        Path(path).write_bytes(data)  # a rename would put a plain file in the place of a pipe or device
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".stacklite-{os.urandom(8).hex()}.tmp")
    mode = stat.S_IMODE(old.st_mode) if old else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                draft.chmod(mode)  # the umask has cut it
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # not the draft's name
    finally:
        if os.path.exists(draft):
            draft.unlink()
    if os.name == "posix":  # the rename itself is durable only once its folder is flushed
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
