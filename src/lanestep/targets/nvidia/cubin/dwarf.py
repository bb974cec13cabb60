"""Make the debugging tables of a cubin follow code that has moved: line tables and call frames."""

import bisect
import posixpath
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from lanestep.core.errors import Location, UnsupportedError
from lanestep.targets.nvidia.cubin.moves import Moves
from lanestep.targets.nvidia.encoding.forms import WORD_BYTES


class Moved(NamedTuple):
    """Moved code that a relocated address points into."""

    moves: Moves
    start: int  # the old address
    old_size: int

    def place(self, old: int) -> int:
        return self.moves.place(old, self.old_size)


Lookup = Callable[[int], Moved | None]  # by the offset of an address in the section


class _Cursor:
    def __init__(self, data: bytes, position: int) -> None:
        self.data, self.position = data, position

    def fixed(self, size: int) -> int:
        self.position += size
        if self.position > len(self.data):
            raise ValueError("a debugging table runs past its section")
        return int.from_bytes(self.data[self.position - size : self.position], "little")

    def leb(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 77, 7):
            byte = self.fixed(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (1 << shift + 7) * bool(signed and byte & 0x40)
        raise ValueError("a debugging table has an endless number")


def _leb(value: int, signed: bool = False) -> bytes:
    data = bytearray()
    while not (-0x40 <= value < 0x40 if signed else value < 0x80):
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value & 0x7F])


def _units(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Where each starts and ends, and the size of its offsets."""
    cursor = _Cursor(data, 0)
    while (start := cursor.position) + 4 <= len(data):
        length, width = cursor.fixed(4), 4
        if length == 0xFFFFFFFF:
            length, width = cursor.fixed(8), 8
        cursor.position += length
        if length:
            yield start, cursor.position, width


# The operands of call frame instructions: u and s are LEB128 numbers, and b is a block.
_FRAME_OPERANDS = {
    0: "", 5: "uu", 6: "u", 7: "u", 8: "u", 9: "uu", 10: "", 11: "", 12: "uu", 13: "u", 14: "u", 15: "b", 16: "ub",
    17: "us", 18: "us", 19: "s", 20: "uu", 21: "us", 22: "ub",
}  # fmt: skip
_FRAME_ADVANCES = {2: 1, 3: 2, 4: 4}


def _move_frame(data: bytearray, cursor: _Cursor, end: int, factor: int, moved: Moved) -> None:
    """Its numbers have fixed sizes, so they change in place."""
    old, new = moved.start, moved.place(moved.start)
    struct.pack_into("<Q", data, cursor.position, max(moved.place(old + cursor.fixed(8)) - new, 0))
    while cursor.position < end:
        opcode = cursor.fixed(1)
        if size := _FRAME_ADVANCES.get(opcode):
            old = (old + cursor.fixed(size) * factor) % 2**32
            delta = (moved.place(old) - new) % 2**32 // factor  # the compiler steps back this way too
            data[cursor.position - size : cursor.position] = delta.to_bytes(size, "little")
            new = moved.place(old)
            continue
        if opcode >> 6 == 1 or (opcode < 0x40 and opcode not in _FRAME_OPERANDS):
            raise UnsupportedError(f".debug_frame has the instruction {opcode:#x}, which cannot be rewritten")
        for kind in _FRAME_OPERANDS[opcode] if opcode < 0x40 else "u" * (opcode >> 6 == 2):
            length = cursor.leb()
            cursor.position += length * (kind == "b")


def moved_frames(data: bytes, lookup: Lookup) -> bytes:
    result, factor = bytearray(data), 1
    for start, end, width in _units(data):
        cursor = _Cursor(data, start + (12 if width == 8 else 4))
        if cursor.fixed(width) == (1 << 8 * width) - 1:  # a common entry: its version, a string, the factor
            cursor.position = data.index(0, cursor.position + 1) + 1
            factor = cursor.leb()
        elif moved := lookup(cursor.position):
            cursor.position += 8
            _move_frame(result, cursor, end, factor, moved)
    return bytes(result)


@dataclass(frozen=True)
class _Row:
    address: int = 0
    file: int = 1
    line: int = 1
    column: int = 0
    is_statement: bool = True
    marks: bytes = b""  # the opcodes that flag this row alone
    caller: int = 0  # the number of the row into which this one is inlined, from 1
    function: int = 0


class _LineHeader(NamedTuple):
    step: int
    is_statement: bool
    line_base: int
    line_range: int
    opcode_base: int


_COPY, _ADVANCE, _ADVANCE_LINE, _FILE, _COLUMN, _NEGATE, _CONSTANT_ADVANCE, _FIXED_ADVANCE = 1, 2, 3, 4, 5, 6, 8, 9
_ROW_FLAGS = (7, 10, 11)
_END, _SET_ADDRESS, _INLINED_CALL, _FUNCTION_NAME = 1, 2, 0x90, 0x91


def _read_header(cursor: _Cursor, width: int) -> tuple[_LineHeader, int]:
    """And where its program starts. The cursor is left at the lengths of the opcodes."""
    version = cursor.fixed(2)
    if width != 4 or not 2 <= version <= 4:
        raise UnsupportedError("a line table is of a version of DWARF that cannot be rewritten")
    program = cursor.fixed(4) + cursor.position
    step, _ = cursor.fixed(1), cursor.fixed(version == 4)
    return _LineHeader(step, *struct.unpack("<?bBB", cursor.fixed(4).to_bytes(4, "little"))), program


def _file_names(data: bytes, cursor: _Cursor, header: _LineHeader) -> list[str]:
    def text() -> str:
        start, cursor.position = cursor.position, data.index(0, cursor.position) + 1
        return data[start : cursor.position - 1].decode(errors="replace")

    cursor.position += header.opcode_base - 1
    folders, names = ["", *iter(text, "")], [""]
    for name in iter(text, ""):
        folder, _, _ = cursor.leb(), cursor.leb(), cursor.leb()
        names.append(posixpath.join(folders[folder], name))
    return names


def _read_sequence(cursor: _Cursor, header: _LineHeader) -> tuple[list[_Row], list[int]]:
    """The rows, of which the last is the end, with addresses from 0; and where the addresses that it sets are."""
    row = _Row(is_statement=header.is_statement)
    rows: list[_Row] = []
    addresses: list[int] = []
    while True:
        opcode, advance, lines = cursor.fixed(1), 0, 0
        if opcode >= header.opcode_base:
            advance, lines = divmod(opcode - header.opcode_base, header.line_range)
            lines += header.line_base
        elif opcode == 0:
            end = cursor.leb() + cursor.position
            extended = cursor.fixed(1)
            if extended == _END:
                return [*rows, row], addresses
            if extended == _SET_ADDRESS:
                addresses.append(cursor.position)
            elif extended == _INLINED_CALL:
                row = replace(row, caller=cursor.leb(), function=cursor.leb())
            elif extended == _FUNCTION_NAME:
                row = replace(row, function=cursor.leb())
            else:
                raise UnsupportedError(f"a line table has the instruction {extended:#x}, which is not known")
            cursor.position = max(end, cursor.position)
        elif opcode in (_ADVANCE, _CONSTANT_ADVANCE):
            advance = cursor.leb() if opcode == _ADVANCE else (255 - header.opcode_base) // header.line_range
        elif opcode == _FIXED_ADVANCE:
            row = replace(row, address=row.address + cursor.fixed(2))
        elif opcode == _ADVANCE_LINE:
            lines = cursor.leb(signed=True)
        elif opcode in (_FILE, _COLUMN):
            row = replace(row, file=cursor.leb()) if opcode == _FILE else replace(row, column=cursor.leb())
        elif opcode == _NEGATE:
            row = replace(row, is_statement=not row.is_statement)
        elif opcode in _ROW_FLAGS:
            row = replace(row, marks=row.marks + bytes([opcode]))
        elif opcode != _COPY:
            raise UnsupportedError(f"a line table has the instruction {opcode:#x}, which is not known")
        if advance or lines:
            row = replace(row, address=row.address + advance * header.step, line=row.line + lines)
        if opcode == _COPY or opcode >= header.opcode_base:
            rows.append(row)
            row = replace(row, marks=b"") if row.marks else row


def _moved_rows(rows: list[_Row], moved: Moved) -> list[_Row]:
    """Each instruction keeps its line. A new one, or one that does not say where it was, takes the line before it."""
    start, end = moved.place(moved.start), moved.place(moved.start + rows[-1].address)
    addresses = [moved.start + row.address for row in rows[:-1]]
    origins = moved.moves.origins
    if sum(origin is not None for origin in origins) < len(origins) // 2:
        places = {moved.place(address): address for address in addresses}
        origins = [places.get(address) for address in range(0, end, WORD_BYTES)]
    result: list[_Row] = []
    numbers: dict[int, int] = {}
    last = None
    for address in range(start, min(end, len(origins) * WORD_BYTES), WORD_BYTES):
        origin = origins[address // WORD_BYTES]
        index = (0 if last is None else last) if origin is None else bisect.bisect_right(addresses, origin) - 1
        if index == last or not 0 <= index < len(addresses):
            continue
        last, chain = index, [index]
        while 0 < (caller := rows[chain[-1]].caller) <= chain[-1] and caller - 1 not in numbers:
            chain.append(caller - 1)
        for found in reversed(chain):
            caller = numbers.get(rows[found].caller - 1, 0)
            result.append(replace(rows[found], address=address - start, caller=caller))
            numbers[found] = len(result)
    return [*result, replace(rows[-1], address=max(end - start, 0))]


def _sequence_bytes(rows: list[_Row], header: _LineHeader) -> Iterator[bytes]:
    before = _Row(is_statement=header.is_statement)
    for row in rows[:-1]:
        yield (bytes([_FILE]) + _leb(row.file)) * (row.file != before.file)
        yield (bytes([_COLUMN]) + _leb(row.column)) * (row.column != before.column)
        yield bytes([_NEGATE]) * (row.is_statement != before.is_statement) + row.marks
        if (row.caller, row.function) != (before.caller, before.function):
            call = bytes([_INLINED_CALL]) + _leb(row.caller) + _leb(row.function)
            yield b"\0" + _leb(len(call)) + call
        advance, lines = (row.address - before.address) // header.step, row.line - before.line
        special = header.opcode_base + advance * header.line_range + lines - header.line_base
        if 0 <= lines - header.line_base < header.line_range and special < 256:
            yield bytes([special])
        else:
            yield bytes([_ADVANCE_LINE, *_leb(lines, signed=True), _ADVANCE, *_leb(advance), _COPY])
        before = row
    yield bytes([_ADVANCE, *_leb(max(rows[-1].address - before.address, 0) // header.step), 0, 1, _END])


def moved_lines(data: bytes, lookup: Lookup) -> tuple[bytes, dict[int, int], bool]:
    """The section, the new offset of each address in it, and whether each of its units still starts where it did."""
    result, units_stay, done = bytearray(), True, 0
    offsets: dict[int, int] = {}
    for start, end, width in _units(data):
        result += data[done:start]
        cursor, new_start, done = _Cursor(data, start + 4), len(result), end
        units_stay &= new_start == start
        header, program = _read_header(cursor, width)
        result += data[start:program]
        cursor.position = program
        while data[(first := cursor.position) : min(first + 3, end)].strip(b"\0"):
            rows, addresses = _read_sequence(cursor, header)
            moved = next(filter(None, map(lookup, addresses)), None)
            if moved is None:
                offsets |= {address: address - first + len(result) for address in addresses}
                result += data[first : cursor.position]
                continue
            if len(addresses) > 1:
                raise UnsupportedError("a line table sets its address in the middle of a function")
            result += bytes([0, 9, _SET_ADDRESS])
            offsets[addresses[0]] = len(result)
            result += data[addresses[0] : addresses[0] + 8] + b"".join(
                _sequence_bytes(_moved_rows(rows, moved), header)
            )
        result += data[cursor.position : end]
        struct.pack_into("<I", result, new_start, len(result) - new_start - 4)
    return bytes(result + data[done:]), offsets, units_stay


def source_lines(data: bytes, starts: dict[int, int]) -> dict[int, tuple[Location, ...]]:
    """The line of each run of instructions, and the calls into which it was inlined.

    `starts` has the address that a relocation at an offset gives.
    """
    found = {}
    for start, end, width in _units(data):
        header, program = _read_header(cursor := _Cursor(data, start + 4), width)
        files, cursor.position = _file_names(data, cursor, header), program
        while data[cursor.position : min(cursor.position + 3, end)].strip(b"\0"):
            rows, addresses = _read_sequence(cursor, header)
            for index in range(len(rows) - 1) if addresses and addresses[0] in starts else ():
                chain = [index]
                while 0 < rows[chain[-1]].caller <= chain[-1]:
                    chain.append(rows[chain[-1]].caller - 1)
                calls = (Location("".join(files[rows[at].file :][:1]), rows[at].line) for at in chain)
                found[starts[addresses[0]] + rows[index].address] = tuple(calls)
    return found
