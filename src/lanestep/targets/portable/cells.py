"""Scalars in registers, and one step that reads and writes them."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from lanestep.lanes.floats import DOUBLE, HALF, SINGLE, Rounding, flush, pack, round_to, unpack
from lanestep.lanes.functions import halves, join
from lanestep.lanes.trace import RegisterFile, Registers, Trace
from lanestep.lanes.values import BOOL, F32, F64, U32, U64, Type, Value, const

MOST_WORDS = 1 << 18
VALUES = RegisterFile("v", MOST_WORDS, U32, uniform=False)
SCRATCH = RegisterFile("scratch", MOST_WORDS, U32, uniform=False, zeroed=True)
EXEC = Registers(RegisterFile("exec", 1, U64, uniform=True), 0)
FORMATS = {16: HALF, 32: SINGLE, 64: DOUBLE}


class Cell(NamedTuple):
    """One scalar. Without registers it is the constant with the bits `number`."""

    bits: int
    registers: Registers | None = None
    number: int = 0


def constant(number: int, bits: int = 32) -> Cell:
    return Cell(bits, None, number % (1 << bits))


def words_for(bits: int) -> int:
    return 2 if bits == 64 else 1


def _joined(words: Sequence[Value], bits: int) -> Value:
    return join(*words) if bits == 64 else words[0].to(Type("u", bits))


def _span(cells: Sequence[Cell]) -> Registers | None:
    """If they lie one after the other."""
    if (first := cells[0].registers) is None:
        return None
    at = first.first
    for cell in cells:
        if cell.registers is None or cell.registers[:2] != (first.file, at):
            return None
        at += cell.registers.length
    return first._replace(length=at - first.first)


def as_kind(bits: Value, kind: str) -> Value:
    """u: unsigned, s: signed, b: a truth, f: a float, with halves as singles, d: a float as a double."""
    if kind in "usb":
        return bits != 0 if kind == "b" else bits.view(Type("i" if kind == "s" else "u", bits.type.bits))
    real = unpack(bits.to(U32), HALF) if bits.type.bits == 16 else bits.view(F64 if bits.type.bits == 64 else F32)
    return real.to(F64) if kind == "d" else real


def half_bits(x: Value) -> Value:
    return pack(round_to(x, HALF, Rounding.NEAREST), HALF)


def _words(value: Value, bits: int) -> list[Value]:
    """Floats are rounded to the width, and integers are cut or extended."""
    if value.type.kind == "f":
        value = half_bits(value) if bits == 16 else value.to({32: F32, 64: F64}[bits])
    elif value.type == BOOL or value.type.bits != bits:
        value = value.to(U32 if value.type == BOOL and bits < 32 else Type("u", bits))
    if bits == 64:
        return [*halves(value)]
    return [value if value.type.bits == 32 else value.view(Type("u", bits)).to(U32)]


class Work(Trace):
    flushed: Container[int] = ()  # the widths of the floats whose subnormals count as zero

    def _flush(self, value: Value, bits: int) -> Value:
        if value.type.kind != "f" or bits not in self.flushed:
            return value
        return flush(value, FORMATS[bits])

    def _as(self, bits: Value, kind: str) -> Value:
        return self._flush(as_kind(bits, kind), bits.type.bits)

    def get(self, cell: Cell, kind: str = "u") -> Value:
        if cell.registers:
            return self._as(_joined(self.read(cell.registers), cell.bits), kind)
        words = [self.immediate(cell.number >> 32 * at) for at in range(words_for(cell.bits))]
        return self._as(_joined(words, cell.bits), kind)

    def get_all(self, cells: Sequence[Cell], kind: str = "u") -> list[Value]:
        """It spends one operand on a whole vector, and none on constants."""
        if span := _span(cells):
            words = iter(self.read(span))
            return [self._as(_joined([next(words) for _ in range(words_for(it.bits))], it.bits), kind) for it in cells]
        return [
            self.get(it, kind) if it.registers else self._as(const(it.number, Type("u", it.bits)), kind) for it in cells
        ]

    def put(self, cell: Cell, value: Value) -> None:
        assert cell.registers
        self.write(cell.registers, _words(self._flush(value, cell.bits), cell.bits))

    def put_all(self, cells: Sequence[Cell], values: Sequence[Value]) -> None:
        if span := _span(cells):
            pairs = zip(cells, values, strict=True)
            self.write(span, [it for cell, value in pairs for it in _words(self._flush(value, cell.bits), cell.bits)])
        for cell, value in () if span else zip(cells, values, strict=True):
            self.put(cell, value)
