"""Writing and opening the zip. Equal content gives equal bytes, and sizes are checked before inflating."""

import copy
import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from typing import IO, Any

from stacklite.errors import listing
from stacklite.storage.arrays import ArrayReader
from stacklite.storage.errors import FileFormatError
from stacklite.storage.files import can_seek, is_path
from stacklite.storage.limits import FORMAT, VERSION, Allowance
from stacklite.storage.strict_json import Node, read_json

MANIFEST = "manifest.json"


def sizes_and_hashes(entries: Mapping[str, bytes]) -> dict[str, Any]:
    """Give each entry's size and hash, as the manifest lists them."""
    return {name: {"size": len(data), "sha256": sha256(data).hexdigest()} for name, data in entries.items()}


def pack(entries: Mapping[str, bytes], compression: int) -> bytes:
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

    def __init__(self, manifest: Node, entries: Mapping[str, bytes]) -> None:
        self.manifest, self.left = manifest, dict(entries)
        self._arrays: dict[str, ArrayReader] = {}

    def take(self, name: Node) -> bytes:
        name.demand(name.text() in self.left, "names an entry that is absent, or that has another owner")
        return self.left.pop(name.value)

    def take_json(self, name: Node) -> Node:
        return read_json(self.take(name), name.value, name.allowance)

    def arrays(self, name: Node) -> ArrayReader:
        """Return the reader of an entry of arrays, which several models may share."""
        if name.text() not in self._arrays:
            self._arrays[name.value] = ArrayReader(self.take(name))
        return self._arrays[name.value]


def own_entries(entries: Mapping[str, bytes], file_size: int) -> Entries:
    """Hold the entries that the writer has just zipped to the same limits as those of an opened file."""
    allowance, others = Allowance(file_size), dict(entries)
    allowance.spend("inflated bytes", sum(map(len, entries.values())), "its content")
    return Entries(read_json(others.pop(MANIFEST), MANIFEST, allowance), others)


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
        allowance = Allowance(size)
        allowance.spend("inflated bytes", sum(info.file_size for info in infos), "its content")
        # `read_json` counts these bytes too, but only once they have been inflated.
        Allowance(size).spend("bytes of JSON", self._infos[MANIFEST].file_size, MANIFEST)
        self.manifest = read_json(self._read(MANIFEST), MANIFEST, allowance)
        if type(self.manifest.value) is not dict or self.manifest.value.get("format") != FORMAT:
            raise FileFormatError(f"it is a zip, but not a stack file: its {MANIFEST} is something else's")

    def entries(self) -> Entries:
        """Read every entry, and check it against the size and hash that the manifest states."""
        if (version := self.manifest["version"].integer(1)) > VERSION:
            raise FileFormatError(
                f"it has format version {version}, and this release reads up to {VERSION}; upgrade stacklite"
            )
        files, found = self.manifest["files"], {}
        if odd := sorted({MANIFEST, *files.mapping()} ^ set(self._infos)):
            raise FileFormatError(f"its manifest and its zip disagree about the entry {listing(odd, 3)}")
        for name in files.mapping():
            if self._infos[name].file_size != files[name]["size"].integer():
                raise FileFormatError(f"it is damaged: {name} does not have its stated size")
            found[name] = self._read(name)
            if sha256(found[name]).hexdigest() != files[name]["sha256"].text():
                raise FileFormatError(f"it is damaged: {name} does not have its stated SHA-256")
        return Entries(self.manifest, found)

    def zipped_sizes(self) -> dict[str, int]:
        return {name: info.compress_size for name, info in self._infos.items()}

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
        file = file if can_seek(file) else io.BytesIO(file.read())
        cleanup.callback(file.seek, file.tell())  # so that it can be read again, or saved over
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
