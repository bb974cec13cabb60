"""The little that we read of PTX: its lines' sources, and its kernels' parameters."""

import re
from collections.abc import Callable, Iterator

from lanestep.core.errors import Location
from lanestep.core.origin import Intermediate, Place

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"([^"\n]*)"(?:\s+"([^"\n]*)")?', re.MULTILINE)
_LOCATION = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
_FUNCTION = re.compile(r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)")
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_TARGET = re.compile(r"^\s*\.target\s+(sm_\w+)", re.MULTILINE)


def target_of(ptx: str) -> str | None:
    return match[1] if (match := _TARGET.search(ptx)) else None


def read_lines(ptx: str, renamed: Callable[[Location], Location]) -> Intermediate:
    files = {number: "/".join(filter(None, parts)) for number, *parts in _FILE.findall(ptx)}
    calls: dict[tuple[str, ...], tuple[Location, ...]] = {}
    sources, owners, where, owner = {}, {}, None, ""
    for number, line in enumerate(lines := ptx.split("\n"), 1):
        if match := _LOCATION.match(line):
            own, caller = match.groups()[:3], match.groups()[3:]
            calls[own] = (renamed(Location(files.get(own[0], ""), int(own[1]))), *calls.get(caller, ()))
            where = Place(calls[own]).location
        elif match := _FUNCTION.search(line.partition("//")[0]):
            owner, where = match[1], None
        elif where and re.match(r"\s*(\{\s*)?(?:[@A-Za-z\[]|\.sass)", line):
            sources[number], owners[number] = where, owner
    return Intermediate("PTX", lines, sources, owners)


def parameters(ptx: str) -> Iterator[tuple[str, list[str]]]:
    """Each kernel's name, and the text of each of its parameters."""
    for name, listed in _ENTRY.findall(_COMMENT.sub("", ptx)):
        yield name, [it.strip() for it in listed.split(",") if it.strip()]
