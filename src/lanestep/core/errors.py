"""The failures that lanestep reports."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Location:
    file: str
    line: int | None = None
    column: int | None = None

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)


def location_in(text: str, offset: int, file: str) -> Location:
    return Location(file, text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset))


class Error(Exception):
    """Base of every failure. `near` is the offending text, from which a caller that knows the line finds the column."""

    output = ""  # what a kernel printed before it stopped
    lane: int | None = None  # in which a kernel went wrong

    def __init__(self, message: str, location: Location | None = None, *, near: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.near = near

    def __str__(self) -> str:
        return f"{self.location}: error: {self.message}" if self.location else self.message


class ParseError(Error):
    """Source text is malformed."""


class DecodeError(Error):
    """Bytes are no legal instruction or binary."""


class UnsupportedError(Error):
    """The input may be legal, but lanestep cannot handle it."""


class HazardError(Error):
    """Hand-written code would misbehave on the chip."""


class KernelFault(Error):
    """A running kernel went wrong: a bad address, a deadlock, a trap or the step limit."""


class LaunchError(Error):
    """A launch's shape, arguments or device are wrong."""


class ToolError(Error):
    """An outside program, library or file is missing or failed."""


def nearest(word: str, candidates: Iterable[str], count: int = 1) -> list[str]:
    """The candidates that look most like `word`, best first, ignoring letter case."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    return [by_folded[match] for match in difflib.get_close_matches(word.casefold(), by_folded, count, 0.55)]


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    """A clause to append to a message, or nothing if no candidate is close."""
    return "".join(f"; did you mean {match}?" for match in nearest(word, candidates))


def quoted(text: str, limit: int = 60) -> str:
    """User text made fit for a one-line message."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
