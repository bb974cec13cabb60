"""Stops, registers and memory as text."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from lanestep.core.errors import Error, Location
from lanestep.core.files import decode_text, read_file
from lanestep.core.module import Kernel
from lanestep.core.types import Array
from lanestep.debugger.code import Code
from lanestep.debugger.stops import Stop
from lanestep.engine.faults import spell_ranges
from lanestep.engine.layout import POISON

FORMATS = {"a": "auto", "d": "int", "u": "unsigned", "x": "hex", "f": "float", "h": "half", "t": "binary"}
_UNWRITTEN = int.from_bytes([POISON] * 4)
_WIDTH, _MOST_ITEMS = 100, 256


@lru_cache(maxsize=16)
def _lines_of(file: str) -> list[str]:
    with contextlib.suppress(Error):
        return decode_text(read_file(file), file).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return []


def source_line(where: Location | None) -> str:
    lines = _lines_of(where.file) if where and where.line else []
    return " ".join(lines[where.line - 1].split())[:200] if where and where.line and where.line <= len(lines) else ""


def remark(text: str, where: Location | None) -> str:
    """The source line, without the instruction if it starts with just that."""
    line = source_line(where)
    return (
        line.removeprefix(text).removeprefix(";").strip()
        if line.startswith((f"{text} ;", f"{text};")) or line == text
        else line
    )


def _guessed_format(words: Array) -> str:
    """Numbers that are far too large for counts, and have a modest exponent, are taken for floats."""
    large = words[(np.abs(words.view(np.int32).astype(np.int64)) >= 1 << 24) & (words != _UNWRITTEN)]
    exponents = large >> 23 & 0xFF
    return (
        "int"
        if not large.size
        else "float"
        if np.all((exponents > 90) & (exponents < 170) | (large << 1 == 0))
        else "hex"
    )


def spelled(values: Any, format: str = "auto", is_bits: bool = False) -> list[str]:
    """With `is_bits`, they are a register's, whose type is not known."""
    values = np.atleast_1d(values)
    if values.dtype.kind == "b":
        return [str(int(it)) for it in values.ravel()]
    if values.dtype.kind == "f" and format in ("auto", "float"):
        with np.errstate(over="ignore"):
            return [str(np.float32(it) if np.float32(it) == it else it) for it in values.ravel()]
    if values.dtype.kind == "f":
        values = values.astype(np.int64) if format == "int" else values.astype(np.float32).view(np.uint32)
    numbers = [int(it) for it in values.ravel()]
    size = (
        max(8 if any(not -(2**31) <= it < 2**32 for it in numbers) else 4, 4)
        if values.itemsize >= 4
        else values.itemsize
    )
    bits = np.array([it % 256**size for it in numbers], f"u{size}")
    chosen = format if format != "auto" else "hex" if size == 8 else _guessed_format(bits) if is_bits else "int"
    if chosen == "half":
        texts = [
            "(" + ", ".join(map(str, it.view(np.float16))) + ")" for it in bits.astype(f"u{max(size, 2)}")[:, None]
        ]
    elif chosen == "float":
        texts = [str(it) for it in bits.astype(f"u{max(size, 2)}").view(f"f{max(size, 2)}")]
    else:
        spell = {
            "int": str,
            "unsigned": str,
            "hex": f"0x{{:0{2 * size}x}}".format,
            "binary": f"{{:0{8 * size}b}}".format,
        }
        texts = [spell[chosen](it) for it in (numbers if chosen == "int" else bits.tolist())]  # type: ignore[operator]
    return [
        "?" if is_bits and format == "auto" and it == _UNWRITTEN else text for it, text in zip(bits, texts, strict=True)
    ]


def rows_of(texts: Sequence[str], label: str = "{:>4}") -> Iterator[str]:
    """Each starts with the number of its first item."""
    width = max(map(len, texts), default=1)
    count = max(1 << ((_WIDTH - 8) // (width + 1)).bit_length() - 1, 1)
    for start in range(0, min(len(texts), _MOST_ITEMS), count):
        yield label.format(start) + "  " + " ".join(text.rjust(width) for text in texts[start : start + count])
    if len(texts) > _MOST_ITEMS:
        yield f"      ... {len(texts):,} in all"


def across_lanes(name: str, texts: Sequence[str]) -> Iterator[str]:
    if len({*texts}) == 1:
        yield f"{name} = {texts[0]}" + " in all" * (len(texts) > 1)
    else:
        yield f"{name} ="
        yield from rows_of(texts)


def code_lines(code: Code, addresses: Sequence[int], here: int, marked: set[int]) -> Iterator[str]:
    labels, before = {at: name for name, at in code.symbols.labels.items()}, None
    for address in addresses:
        text, where = code.describe(address)
        if address in labels:
            yield f"{labels[address]}:"
        line = (
            f"{where.line:>4}  {remark(text, where)}"
            if where and where.line and (where != before or address == here)
            else ""
        )
        mark = ("=>" if address == here else "  ") + " *"[address in marked]
        yield f"{mark} {address:#06x}  {text:44} {line}".rstrip()
        before = where


def origin_lines(kernel: Kernel, address: int) -> Iterator[str]:
    """Of compiled source: the instruction's line of PTX, and the calls that its own line was inlined into."""
    origin, place = kernel._module._origin, kernel._place(address)
    if origin and place.intermediate and (between := origin.intermediate):
        yield f"{between.name} {place.intermediate}: {' '.join(between.lines[place.intermediate - 1].split())[:200]}"
    for where in place.calls[place.calls.index(place.location) + 1 :] if place.location else ():
        yield f"inlined at {where.line}: {source_line(where)}"


def place_of(address: int, where: Location | None) -> str:
    return f"{address:#06x}" + (f" (line {where.line})" if where and where.line else "")


def lane_lines(stop: Stop, code: Code) -> Iterator[str]:
    yield "active: " + (spell_ranges(list(stop.active), "lane") if stop.active else "none")
    for lanes, state, address in stop.parked:
        at = "" if address is None else f" at {place_of(address, code.describe(address)[1])}"
        yield f"parked: {spell_ranges(list(lanes), 'lane')} {state}{at}"
