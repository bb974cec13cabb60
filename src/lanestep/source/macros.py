"""Expand .const, .repeat and .macro."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from lanestep.core.errors import ParseError, plural
from lanestep.source.expressions import IDENTIFIER, evaluate_number, parse, split_top_level
from lanestep.source.lines import Line, check_length

MAX_EXPANDED_LINES = 250_000
MAX_NESTING = 32
MAX_CONSTANTS = 2_000

DIRECTIVES = (".const", ".repeat", ".endrepeat", ".macro", ".endmacro")
_CLOSERS = {".repeat": ".endrepeat", ".macro": ".endmacro"}
# A name that may be replaced. A control code is matched first, so that its letters never are.
_WORD = re.compile(r"\[[Bb][-\d]{6}:[^\]]*\]|(?<![\w.$])(?:\.[\w.$]+|[A-Za-z_$][\w$]*)")
_CALL = re.compile(rf"(@\S+\s+)?({IDENTIFIER})(?:\((.*)\)|\s+(.*))?")


class _Macro(NamedTuple):
    parameters: list[str]
    body: list[Line]


def _block(opener: Line, lines: Iterator[Line]) -> list[Line]:
    """The lines up to the one that closes `opener`."""
    body: list[Line] = []
    open_blocks = [opener]
    for line in lines:
        name = line.directive[0]
        if name in _CLOSERS:
            open_blocks.append(line)
        elif name in _CLOSERS.values():
            inner = open_blocks.pop()
            if name != _CLOSERS[inner.directive[0]]:
                raise line.error(f"expected {_CLOSERS[inner.directive[0]]}, to close line {inner.number}")
            if not open_blocks:
                return body
        body.append(line)
    raise open_blocks[-1].error(f"this is never closed with {_CLOSERS[open_blocks[-1].directive[0]]}")


def _as_one_operand(argument: str) -> str:
    """So that `2*x` means what it says when x is `k+1`."""
    try:
        return f"({argument})" if parse(argument).kind in ("binary", "?") else argument
    except ParseError:
        return argument


class _Expander:
    def __init__(self) -> None:
        self.constants: dict[str, int | float] = {}  # replaced, never changed: lines keep the one that they saw
        self.macros: dict[str, _Macro] = {}
        self.expanded_lines = 0
        self.serials = itertools.count(1)

    def define(self, name: str, value: int | float) -> None:
        self.constants = {**self.constants, name: value}
        if len(self.constants) > MAX_CONSTANTS:
            raise ParseError(f"a file may define at most {MAX_CONSTANTS:,} constants")

    def expand(self, source: Iterable[Line], depth: int = 0) -> Iterator[Line]:
        lines = iter(source)
        for line in lines:
            line = line._replace(constants=self.constants)
            name, rest = line.directive
            call = _CALL.fullmatch(line.text) if self.macros else None
            if name not in DIRECTIVES and not (call and call[2] in self.macros):
                yield line
                continue
            with line.blamed():
                if call:
                    yield from self.call(line, call, depth)
                elif name == ".repeat":
                    yield from self.repeat(line, rest, _block(line, lines), depth)
                elif name == ".macro":
                    self.macro(rest, _block(line, lines))
                elif name == ".const":
                    self.constant(line, rest)
                else:
                    raise ParseError(f"this closes no {name.replace('end', '')}")

    def constant(self, line: Line, text: str) -> None:
        for item in split_top_level(text) or [""]:
            match = re.fullmatch(rf"({IDENTIFIER})\s*=(.+)", item)
            if not match:
                raise ParseError("expected .const NAME = VALUE", near=item)
            self.define(match[1], evaluate_number(match[2], line._replace(constants=self.constants).constant))

    def macro(self, text: str, body: list[Line]) -> None:
        match = re.fullmatch(rf"({IDENTIFIER})\s*(?:\((.*)\)|(.*))", text)
        parameters = split_top_level(match[2] or match[3] or "") if match else []
        if (
            not match
            or not all(re.fullmatch(IDENTIFIER, name) for name in parameters)
            or len({*parameters}) < len(parameters)
        ):
            raise ParseError("expected .macro NAME(A, B, ...), with a different name for each parameter")
        if match[1] in self.macros:
            raise ParseError(f"the macro {match[1]} is defined twice", near=match[1])
        self.macros[match[1]] = _Macro(parameters, body)

    def charge(self, lines: int, depth: int) -> None:
        self.expanded_lines += lines
        if self.expanded_lines > MAX_EXPANDED_LINES:
            raise ParseError(f"repeats and macros may make at most {MAX_EXPANDED_LINES:,} lines")
        if depth >= MAX_NESTING:
            raise ParseError(f"repeats and macros may nest at most {MAX_NESTING} deep; does a macro call itself?")

    def instance(self, body: list[Line], arguments: Mapping[str, str], context: str, depth: int) -> Iterator[Line]:
        """One copy of a body. Its labels get new names, so that each copy has its own."""
        serial = next(self.serials)
        names = {**{line.label: f"{line.label}${serial}" for line in body if line.label}, **arguments}
        for_copy = (
            check_length(
                line._replace(text=_WORD.sub(lambda word: names.get(word[0], word[0]), line.text), context=context)
            )
            for line in body
        )
        return self.expand(for_copy if names or context else body, depth + 1)

    def repeat(self, line: Line, text: str, body: list[Line], depth: int) -> Iterator[Line]:
        count_text, *counter = split_top_level(text) or [""]
        if not count_text or len(counter) > 1 or not all(re.fullmatch(IDENTIFIER, name) for name in counter):
            raise ParseError("expected .repeat COUNT, or .repeat COUNT, NAME")
        count = line.integer(count_text, "the count of a repeat", 0, MAX_EXPANDED_LINES)
        self.charge(count * max(len(body), 1), depth)
        shadowed = {name: self.constants[name] for name in counter if name in self.constants}
        for index in range(count):
            for name in counter:
                self.define(name, index)
            yield from self.instance(body, {}, line.context, depth)
        self.constants = {name: value for name, value in self.constants.items() if name not in counter} | shadowed

    def call(self, line: Line, call: re.Match[str], depth: int) -> Iterator[Line]:
        name, (parameters, body) = call[2], self.macros[call[2]]
        if call[1]:
            raise ParseError("a macro takes no guard; pass the predicate as an argument", near="@")
        arguments = split_top_level(call[3] or call[4] or "")
        if len(arguments) != len(parameters) or not all(arguments):
            takes = plural(len(parameters), "argument")
            raise ParseError(
                f"{name}({', '.join(parameters)}) takes {takes}, but got {sum(map(bool, arguments))}", near=name
            )
        self.charge(max(len(body), 1), depth)
        bound = dict(zip(parameters, map(_as_one_operand, arguments), strict=True))
        return self.instance(
            body, bound, line.context or f" (in the macro {name}, called on line {line.number})", depth
        )


def expand(lines: Iterable[Line]) -> list[Line]:
    return list(_Expander().expand(lines))
