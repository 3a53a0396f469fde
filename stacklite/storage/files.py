"""Putting a stack file's bytes at a path, or into a file that is open."""

import errno
import io
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

from stacklite.errors import InputTypeError

PathOrFile: TypeAlias = str | os.PathLike[str] | IO[bytes]


def is_path(path: Any, verb: str) -> bool:
    """Tell a path from a binary file that has the method `verb`, and refuse anything else."""
    if isinstance(path, str | os.PathLike):
        return True
    if isinstance(path, io.TextIOBase) or not hasattr(path, verb):
        hint = "; wrap bytes in io.BytesIO" * isinstance(path, bytes)
        raise InputTypeError(
            f"expected a path or a file opened in binary mode, not {type(path).__name__}{hint}"
        )
    return False


def can_seek(file: Any) -> bool:
    return hasattr(file, "seekable") and file.seekable()


def write_into(file: Any, data: bytes) -> None:
    """Write where the file stands and end it there. A stack that the file begins with is replaced."""
    if can_seek(file):
        if (position := file.tell()) and _begins_with_a_stack(file):
            position = 0
        with suppress(OSError):  # devices and compressed streams can seek, but have no tail to cut off
            file.seek(position)
            file.truncate()
    # An unbuffered file may take a part only. Home-made writers take it all and return None.
    while data and (written := file.write(data)) is not None:
        data = data[written:]
    if hasattr(file, "flush"):
        file.flush()


def _begins_with_a_stack(file: Any) -> bool:
    start = b""
    with suppress(OSError, AttributeError):
        if file.readable():
            file.seek(0)
            start = file.read(43)
        elif isinstance(file.name, str | bytes):
            file.flush()
            with open(file.name, "rb") as again:
                start = again.read(43)
    return start[:4] == b"PK\x03\x04" and start[30:] == b"manifest.json"  # the name of a zip's first entry


def write_at(path: str | os.PathLike[str], data: bytes) -> None:
    """Write the file at a path, following links. A file that is there keeps its owner and permissions."""
    target = Path(os.path.realpath(path))
    old = os.stat(path) if os.path.exists(path) else None
    try:
        # A rename would get past the old file's permissions, and so would the superuser.
        if old and not (old.st_mode & 0o222 and os.access(path, os.W_OK)):
            raise PermissionError(errno.EACCES, "the file is read-only")
        # A rename would also put a plain file in the place of a pipe or a device.
        if (old and not stat.S_ISREG(old.st_mode)) or not _replace_atomically(target, old, data):
            Path(path).write_bytes(data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # not the draft's name


def _replace_atomically(target: Path, old: os.stat_result | None, data: bytes) -> bool:
    """Write a draft, flush it and rename it. Return False if we may not make a file like the old one."""
    draft = target.with_name(f".stacklite-{os.urandom(8).hex()}.tmp")
    try:
        with open(
            draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)
        ) as file:
            if old:
                if (own := draft.stat()).st_uid != old.st_uid or own.st_gid != old.st_gid:
                    os.chown(draft, old.st_uid, old.st_gid)
                shutil.copystat(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except PermissionError:
        return False
    finally:
        if os.path.exists(draft):
            draft.unlink()
    if os.name == "posix":  # the rename itself is durable only once its folder is flushed
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    return True
