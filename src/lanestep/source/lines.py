"""Source text as statements that know where they came from."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from lanestep.core.errors import Error, Location, ParseError, did_you_mean, location_in, quoted
from lanestep.core.launch import Formula
from lanestep.source.expressions import NAME, evaluate_integer

MAX_STATEMENT_LENGTH = 2_000
MAX_DATA_LENGTH = 10_000_000  # of a directive that gives a list of values

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LABEL = re.compile(rf"({NAME})\s*:", re.ASCII)
_DIRECTIVE = re.compile(r"(\.\w+)\s*(.*)", re.DOTALL)


class Line(NamedTuple):
    """One label, directive or instruction."""

    text: str
    file: str
    number: int
    written: str  # the whole line as in the file, before macros
    constants: Mapping[str, int | float] = {}
    context: str = ""  # the macro call that it came from

    @property
    def label(self) -> str | None:
        return self.text[:-1] if self.text.endswith(":") and _LABEL.fullmatch(self.text) else None

    @property
    def directive(self) -> tuple[str, str]:
        """Its name in lower case and the rest, or two empty strings."""
        match = _DIRECTIVE.fullmatch(self.text) if self.text[0] == "." and not self.label else None
        return (match[1].lower(), match[2]) if match else ("", "")

    def locate(self, near: str = "") -> Location:
        """Where `near` stands on this line, as a whole word if it can; else where the statement starts."""
        patterns = (rf"(?<!\w){re.escape(near)}(?!\w)", re.escape(near)) if near.strip() else ()
        start = max(self.written.find(self.text[:20]), len(self.written) - len(self.written.lstrip()))
        found = (re.compile(pattern, flags).search(self.written, start) for pattern in patterns for flags in (0, re.I))
        return Location(self.file, self.number, next((match.start() for match in found if match), start) + 1)

    def error(self, message: str, near: str = "") -> ParseError:
        return ParseError(message + self.context, self.locate(near))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give errors that have no place this one."""
        try:
            yield
        except Error as error:
            if error.location:
                raise
            raise type(error)(error.message + self.context, self.locate(error.near)) from None

    def constant(self, name: str) -> int | float:
        if name not in self.constants:
            raise ParseError(f"unknown name {quoted(name)}{did_you_mean(name, self.constants)}", near=name)
        return self.constants[name]

    def integer(self, text: str, what: str, low: int, high: int) -> int:
        return evaluate_integer(text, self.constant, what, low, high)

    def formula(self, text: str) -> Formula:
        return Formula(text, self.locate(text.split()[0] if text.strip() else ""), self.constants)


def _without_comments(text: str, file: str) -> str:
    def blank(match: re.Match[str]) -> str:
        if match[0].startswith("//"):
            return ""
        if not match[0][2:].endswith("*/"):
            raise ParseError("this comment is never closed with */", location_in(text, match.start(), file))
        return re.sub(r"[^\n]", " ", match[0])

    return _COMMENT.sub(blank, text)


def _open_brackets(text: str) -> int:
    return text.count("(") + text.count("[") - text.count(")") - text.count("]")


def check_length(line: Line) -> Line:
    limit = MAX_DATA_LENGTH if line.text[0] == "." else MAX_STATEMENT_LENGTH
    if len(line.text) > limit:
        raise line.error(f"this statement is longer than the limit of {limit:,} characters")
    return line


def read_lines(text: str, file: str) -> Iterator[Line]:
    """A directive goes on over the next lines while it has a bracket open."""
    clean = _without_comments(re.sub(r"\r+\n?", "\n", text).replace("\ufeff", "").removesuffix("\x1a"), file)
    rows = enumerate(clean.split("\n"), 1)
    for number, written in rows:
        rest = written.strip()
        while len(rest) <= MAX_STATEMENT_LENGTH and (match := _LABEL.match(rest)):
            yield Line(match[1] + ":", file, number, written)
            rest = rest[match.end() :].lstrip()
        if not rest:
            continue
        line, parts = Line(rest, file, number, written), [rest]
        depth = _open_brackets(rest) if rest[0] == "." else 0
        while depth > 0:
            if (following := next(rows, None)) is None:
                raise line.error("a bracket of this directive is never closed")
            parts.append(following[1])
            depth += _open_brackets(following[1])
        if text := " ".join(" ".join(parts).split()).removesuffix(";").rstrip():
            yield check_length(line._replace(text=text))
