"""Writing and opening the zip. Equal content gives equal bytes, and sizes are checked before inflating."""

import copy
import io
import os
import stat
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import IO, Any, TypeAlias

from stacklite.errors import InputTypeError, listing
from stacklite.storage.errors import FileFormatError
from stacklite.storage.limits import FORMAT, FREE_BYTES, MAX_INFLATION, MAX_MANIFEST_BYTES, VERSION
from stacklite.storage.strict_json import Node, dump_json, parse_json

MANIFEST = "manifest.json"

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


def listed(entries: Mapping[str, bytes]) -> dict[str, Any]:
    """Give each entry's size and hash, as the manifest lists them."""
    return {name: {"size": len(data), "sha256": sha256(data).hexdigest()} for name, data in entries.items()}


def pack(manifest: Mapping[str, Any], entries: Mapping[str, bytes]) -> bytes:
    """Zip the manifest and the entries, without compression if a reader would refuse the ratio."""
    everything = {MANIFEST: dump_json(manifest, indent=2), **entries}
    if len(everything[MANIFEST]) > MAX_MANIFEST_BYTES:
        raise FileFormatError(f"its manifest is past the limit of {MAX_MANIFEST_BYTES:,} bytes")
    data = _zip(everything, zipfile.ZIP_DEFLATED)
    if _inflates_too_far(sum(map(len, everything.values())), len(data)):
        return _zip(everything, zipfile.ZIP_STORED)
    return data


def _zip(entries: Mapping[str, bytes], compression: int) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in entries.items():
            info = zipfile.ZipInfo(name)  # dated 1980
            info.create_system, info.external_attr = 3, 0o644 << 16
            method = zipfile.ZIP_STORED if name.endswith(".gz") else compression
            archive.writestr(info, data, method, compresslevel=1)
    return buffer.getvalue()


class Entries:
    """A file's manifest and its verified entries, each of which can be taken once."""

    def __init__(self, manifest: Any, entries: Mapping[str, bytes]) -> None:
        self.manifest = Node(manifest, MANIFEST, Counter())
        self.left = dict(entries)

    def take(self, name: Node) -> bytes:
        name.demand(name.text() in self.left, "names an entry that is absent, or that has another owner")
        return self.left.pop(name.value)

    def take_json(self, name: Node) -> Node:
        return Node(parse_json(self.take(name), name.value), name.value, name.spent)


class Archive:
    """An open stack file, of any version."""

    def __init__(self, file: IO[bytes]) -> None:
        position, size = file.tell(), file.seek(0, io.SEEK_END)
        try:
            self._zip = zipfile.ZipFile(file)
        except Exception:  # zipfile has a dozen kinds of error for bad bytes
            file.seek(0)
            raise FileFormatError(_what_it_is(file.read(4))) from None
        infos = self._zip.infolist()
        self._infos = {info.filename: info for info in infos}
        if MANIFEST not in self._infos:
            raise FileFormatError(f"it is a zip, but not a stack file: it has no {MANIFEST}")
        if len(self._infos) < len(infos) or min(info.header_offset for info in infos) not in (0, position):
            raise FileFormatError("it is damaged: it repeats an entry, or has other bytes before its own")
        if (stated := self._infos[MANIFEST].file_size) > MAX_MANIFEST_BYTES:
            raise FileFormatError(f"the manifest has {stated:,} bytes, which is past the limit")
        if _inflates_too_far(inflated := sum(info.file_size for info in infos), size):
            raise FileFormatError(
                f"its {size:,} bytes would inflate to {inflated:,}, which is past the limit"
            )
        self.manifest = parse_json(self._read(MANIFEST), MANIFEST)
        if type(self.manifest) is not dict or self.manifest.get("format") != FORMAT:
            raise FileFormatError(f"it is a zip, but not a stack file: its {MANIFEST} is something else's")

    def entries(self) -> Entries:
        """Read every entry, and check it against the size and hash that the manifest states."""
        entries = Entries(self.manifest, {})
        if (version := entries.manifest["version"].integer(1)) > VERSION:
            raise FileFormatError(
                f"it has format version {version}, and this release reads up to {VERSION}; upgrade stacklite"
            )
        files, found = entries.manifest["files"], entries.left
        if odd := sorted({MANIFEST, *files.mapping()} ^ set(self._infos)):
            raise FileFormatError(f"its manifest and its zip disagree about the entry {listing(odd, 3)}")
        for name in files.mapping():
            if self._infos[name].file_size != files[name]["size"].integer():
                raise FileFormatError(f"it is damaged: {name} does not have its stated size")
            found[name] = self._read(name)
            if sha256(found[name]).hexdigest() != files[name]["sha256"].text():
                raise FileFormatError(f"it is damaged: {name} does not have its stated SHA-256")
        return entries

    def _read(self, name: str) -> bytes:
        info, size = copy.copy(self._infos[name]), self._infos[name].file_size
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FileFormatError(f"{name} is compressed by a method other than deflate")
        info.file_size += 1  # zipfile stops at the stated size without a word, so ask for a byte more
        try:
            with self._zip.open(info) as entry:
                data = entry.read(size + 1)
        except Exception as error:
            raise FileFormatError(f"it is damaged: {name} cannot be read ({error!r})") from None
        if len(data) != size:
            raise FileFormatError(f"it is damaged: {name} does not inflate to its stated size")
        return data


@contextmanager
def open_archive(path: Any) -> Iterator[Archive]:
    """Open a path or a binary file. Any `FileFormatError` in the block gets the file's name."""
    with ExitStack() as cleanup:
        file = cleanup.enter_context(open(path, "rb")) if is_path(path, "read") else path
        if not (hasattr(file, "seekable") and file.seekable()):
            file = io.BytesIO(file.read())
        try:
            yield Archive(file)
        except FileFormatError as error:
            name = listing([os.fspath(path)]) if is_path(path, "read") else "this file"
            raise FileFormatError(f"cannot read {name}: {error}") from None


def _what_it_is(start: bytes) -> str:
    if not start:
        return "it is empty"
    if start.startswith(b"PK"):
        return "it is truncated or damaged: the end of its zip is missing or wrong"
    hint = "; it looks like a pickle or joblib file" * start.startswith(b"\x80")
    return f"it is not a stack file, which is a zip{hint}"


def _inflates_too_far(inflated: int, size: int) -> bool:
    return inflated > FREE_BYTES + MAX_INFLATION * size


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
                draft.chmod(mode)  # the umask may have cleared some of its bits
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
