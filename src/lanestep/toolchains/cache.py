"""Keep what compilers have made."""

import contextlib
import hashlib
import os
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lanestep.core.errors import Error, ToolError
from lanestep.core.files import cache_folder, read_file, write_atomically

_MOST_RESULTS, _MOST_HEADERS = 500, 5000
_INCLUDE = re.compile(rb'(?:\binclude(?:_next)?\b|__has_include\s*\()[ \t]*(?:["<]([^">\n]+)[">]|(\w))?')
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)


def stamp(path: str | Path) -> tuple[str, int, int]:
    """Tells the versions of a program apart."""
    found = os.stat(path)
    return str(path), found.st_size, found.st_mtime_ns


def headers(text: str, folders: Sequence[str | Path]) -> list[tuple[str, bytes]] | None:
    """All that a text could include from these folders. None if a macro names one."""
    found: dict[str, bytes] = {}
    pending: list[tuple[bytes, list[str | Path]]] = [(text.encode(errors="replace"), [])]
    while pending:
        data, beside = pending.pop()
        for name, macro in _INCLUDE.findall(_COMMENT.sub(b" ", data)):
            if macro or len(found) > _MOST_HEADERS:
                return None
            for path in (os.path.normpath(os.path.join(it, os.fsdecode(name))) for it in (*beside, *folders)):
                if path not in found and os.path.isfile(path):
                    found[path] = read_file(path)
                    pending.append((found[path], [os.path.dirname(path)]))
    return sorted(found.items())


def _pieces(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        start, at = at + 8, at + 8 + struct.unpack_from("<Q", data, at)[0]
        yield data[start:at]


def cached(key: Sequence[object], make: Callable[[], Sequence[bytes]]) -> Sequence[bytes]:
    """A key with a None in it stands for something unknown, and nothing is kept."""
    if any(it is None for it in key):
        return make()
    path = cache_folder() / "compiled" / hashlib.sha256(ascii(key).encode()).hexdigest()
    with contextlib.suppress(Error):
        data = read_file(path)
        if hashlib.sha256(data[32:]).digest() == data[:32]:
            return list(_pieces(data[32:]))
    made = make()
    data = b"".join(struct.pack("<Q", len(it)) + it for it in made)
    with contextlib.suppress(OSError, ToolError):  # without a cache, it is compiled each time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(data).digest() + data)
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_MOST_RESULTS]:
            old.unlink()
    return made
