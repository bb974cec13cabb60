"""One instruction's operands, formula and result, in one step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanestep.core.errors import ParseError
from lanestep.lanes.floats import Rounding, is_nan
from lanestep.lanes.functions import clamp
from lanestep.lanes.values import F32, F64, I32, U32, Value, const, select
from lanestep.lanes.values import Type as LaneType
from lanestep.targets.arb.operations import OPERATIONS, ROUNDINGS, TESTS, rounded
from lanestep.targets.arb.program import ONE, XYZW, Literal, Source, Statement, Type
from lanestep.targets.portable.cells import Cell, Work, as_kind, constant, half_bits
from lanestep.targets.portable.maths import high_product, saturated

CellsOf = Callable[[Source, Type], Sequence[Cell]]
_SIGN, _OVERFLOW, _CARRY = 1, 4, 8
ZERO_FLAG = 2


def literal_cells(literal: Literal, type: Type) -> list[Cell]:
    """A constant has the type of the instruction that uses it."""
    bits = max(type.bits, 32)
    if type.kind == "f":
        with np.errstate(over="ignore"):
            floats = np.array(
                [max(min(it, 2**1023), -(2**1023)) if isinstance(it, int) else it for it in literal.numbers], float
            )
            return [constant(it, bits) for it in floats.astype(f"f{bits // 8}").view(f"u{bits // 8}").tolist()]
    for number in (it for it in literal.numbers if not isinstance(it, int) or not -(2 ** (bits - 1)) <= it < 2**bits):
        raise ParseError(
            f"an instruction on integers of {bits} bits cannot take the constant {number:g}"
            if isinstance(number, float)
            else f"a constant does not fit {bits} bits"
        )
    return [constant(int(it), bits) for it in literal.numbers]


def _lane_type(type: Type) -> LaneType:
    return LaneType(type.kind.replace("s", "i"), type.bits)


class Operand(Sequence[Value]):
    """A component is read only if the formula asks for it."""

    def __init__(self, work: Work, source: Source, type: Type, cells: Sequence[Cell]) -> None:
        self._work, self._source, self._type, self._cells = work, source, type, cells
        self._known: dict[int, Value] = {}

    def __len__(self) -> int:
        return 4

    def __getitem__(self, at: Any) -> Any:
        if at not in self._known:
            component, (kind, bits, _) = self._source.swizzle[at], self._type
            cell = self._cells[component] if component in XYZW else constant(const(float(component == ONE), F32).detail)
            value = self._work.get(cell._replace(bits=16) if (kind, bits) == ("f", 16) else cell, kind)
            value = value if (kind, bits) == ("f", 16) else value.to(_lane_type(self._type))
            value = abs(value) if self._source.absolute else value
            self._known[at] = -value if self._source.negated[at] else value
        return self._known[at]


def source_types(it: Statement) -> list[Type]:
    kinds = [kind for kind in OPERATIONS[it.mnemonic].operands if kind in "vsfwxn"]
    own = it.types[-1]._replace(items=1, bits=it.types[-1].bits if it.mnemonic == "CVT" else max(it.types[-1].bits, 32))
    floats = Type("f", 64 if own == Type("f", 64) else 32)
    return [{"f": floats, "w": Type("u")}.get(kind, own) for kind in kinds]


def operands_of(work: Work, it: Statement, cells_of: CellsOf) -> list[Operand]:
    pairs = zip(it.sources, source_types(it), strict=False)
    return [Operand(work, source, type, cells_of(source, type)) for source, type in pairs]


def _converted(x: Value, it: Statement) -> Value:
    (kind, bits, _), mode = it.types[0], next((ROUNDINGS[word] for word in it.modifiers if word in ROUNDINGS), None)
    if kind != "f":
        if x.type.kind == "f":
            return rounded(x, mode or Rounding.NEAREST, kind, bits)
        return saturated(x, _lane_type(it.types[0]))
    x = rounded(x, mode, "f", bits) if mode and x.type.kind == "f" else x
    return half_bits(x.to(F64)) if bits == 16 else x.to(LaneType("f", bits))


def results_of(it: Statement, operands: Sequence[Operand]) -> dict[int, Value]:
    """By component."""
    operation, (kind, bits, _) = OPERATIONS[it.mnemonic], it.types[0]
    formula: Any = high_product if "HI" in it.modifiers else operation.formula
    if it.mnemonic == "CVT":
        return {at: _converted(operands[0][at], it) for at in it.mask}
    if it.mnemonic in ROUNDINGS:
        return {at: rounded(operands[0][at], ROUNDINGS[it.mnemonic], kind, bits) for at in it.mask}
    if operation.is_by_component:
        return {at: formula(*(operand[at] for operand in operands)) for at in it.mask}
    return {at: value for at, value in enumerate(formula(*operands)) if at in it.mask and value is not None}


def finished(value: Value, it: Statement, cell: Cell) -> Value:
    """As it goes into the register."""
    if value.type.kind != "f":
        return value.to(LaneType(value.type.kind, cell.bits))
    value = value.to(LaneType("f", cell.bits))
    return clamp(value, -1.0 if "SSAT" in it.modifiers else 0.0, 1.0) if {"SAT", "SSAT"} & {*it.modifiers} else value


def flags_of(value: Value, it: Statement, operands: Sequence[Operand], at: int) -> Value:
    if value.type.kind == "f":
        return select(is_nan(value), const(_SIGN | ZERO_FLAG, U32), (value < 0).to(U32) | (value == 0).to(U32) << 1)
    flags = (as_kind(value, "s") < 0).to(U32) | (value == 0).to(U32) << 1
    if it.mnemonic not in ("ADD", "SUB", "MAD", "SAD"):
        return flags
    total, b = as_kind(value, "u"), as_kind(operands[-1][at].to(value.type), "u")
    a, b = (total + b, ~b) if it.mnemonic == "SUB" else (total - b, b)
    overflows, carries = as_kind((a ^ total) & (b ^ total), "s") < 0, total <= a if it.mnemonic == "SUB" else total < a
    return flags | select(overflows, _OVERFLOW, 0) | select(carries, _CARRY, 0)


def passes(work: Work, test: str, flags: Cell) -> Value:
    table = sum(bool(TESTS[test](*(it >> at & 1 for at in range(4)))) << it for it in range(16))
    return work.immediate(table) >> work.get(flags) & 1 != 0


def as_stored(x: Value, type: Type) -> Value:
    is_half = type[:2] == ("f", 16)
    return (half_bits(x) if is_half else as_kind(x, "u")).to(LaneType("u", type.bits))


def whole_part(x: Value) -> Value:
    return rounded(x, Rounding.DOWN, "s", 32) if x.type.kind == "f" else x.to(I32)
