"""Warpgroup MMA. Each warp works out its own 16 rows, 8 columns in a step, as the matrix instructions of one warp do.

The results are there at once. asynchrony.py makes it a fault to use them before their wait.
"""

import re
from collections.abc import Callable

from lanestep.engine.memory import SHARED_WINDOW
from lanestep.lanes.floats import HALF
from lanestep.lanes.functions import LANE, wave_property
from lanestep.lanes.naming import named
from lanestep.lanes.trace import Address, Registers, Space, Use
from lanestep.lanes.values import TRUE, U16, U32, Value, const, select
from lanestep.targets.nvidia.encoding.operands import RZ, Operand
from lanestep.targets.nvidia.machine import MATRIX_GROUPS, MATRIX_ISSUES
from lanestep.targets.nvidia.meanings.dot_products import bit_products, integer_products
from lanestep.targets.nvidia.meanings.integer import COMBINE, packed
from lanestep.targets.nvidia.meanings.matrix import INTEGER_ITEMS, float_formats, float_products
from lanestep.targets.nvidia.meanings.operation import Operation, meaning

MNEMONICS = ("HGMMA", "QGMMA", "IGMMA", "BGMMA")
COMMITTED, FINISHED = Registers(MATRIX_GROUPS, 0), Registers(MATRIX_GROUPS, 1)
_SHAPE = re.compile(r"64x(\d+)x\d+")
_CHUNK = 16  # bytes that stay together under every swizzle

Multiply = Callable[[list[Value], list[Value], list[Value]], list[Value]]


class _Tile:
    """A matrix in shared memory, by its descriptor. A line is a row of A or a column of B, and has 32 bytes along K."""

    def __init__(self, op: Operation, register: int, is_transposed: bool) -> None:
        self.op, self.is_transposed, self.register = op, is_transposed, register
        low, high = op.registers("UR", register, 2)
        self.start, self.leading, self.stride = (
            word.field(at, 14) << 4 for word, at in ((low, 0), (low, 16), (high, 0))
        )
        self.is_plain, self.phase = high >> 30 == 0, high.field(17, 3)
        self.width_bits = select(self.is_plain, 4, 8 - (high >> 30))

    def _load(self, offset: Value, is_word: bool) -> Value:
        place = self.start + offset
        place ^= ((place >> 7) - self.phase & (1 << self.width_bits - 4) - 1) << 4
        address = Address(Space.SHARED, place, const(SHARED_WINDOW >> 32, U32), use=Use.UNCOUNTED)
        return self.op.trace.load(address, U32 if is_word else U16)[0].to(U32)

    @named(
        lambda self, line, block: f"tile(UR[{self.register}:{self.register + 1}], {{line}}, {block})",
        "tile(descriptor, line, half) is this lane's part of a row of A or a column of B in shared memory",
    )
    def word(self, line: Value, block: int) -> Value:
        """What a register of mma.sync would hold in this lane."""
        if not self.is_transposed:
            offset = ((line & 7) << self.width_bits) + (line >> 3) * self.stride + 4 * (LANE & 3)
            return self._load(offset + select(self.is_plain, self.leading, _CHUNK) * block, is_word=True)
        across, along = (
            select(self.is_plain, *pair) for pair in ((self.stride, self.leading), (self.leading, self.stride))
        )
        offset = (2 * line & (1 << self.width_bits) - 1) + (2 * line >> self.width_bits) * across + along * block
        return packed(
            16, [self._load(offset + (2 * (LANE & 3) + half << self.width_bits), is_word=False) for half in (0, 1)]
        )


def _arithmetic(op: Operation, negated: tuple[bool, bool]) -> tuple[Multiply, int]:
    """How to multiply, and the registers of 8 columns of the result."""
    if op.mnemonic == "BGMMA":
        op.has("POPC")
        combine = op.option(COMBINE)
        return lambda a, b, c: bit_products(a, b, c, combine), 4
    if op.mnemonic == "IGMMA":
        (left, _), (right, _), saturates = op.option(INTEGER_ITEMS), op.option(INTEGER_ITEMS), op.has("SAT")
        return lambda a, b, c: integer_products(
            [it.view(left) for it in a], [it.view(right) for it in b], c, 8, saturates
        ), 4
    formats = float_formats(op)
    return lambda a, b, c: float_products(op, a, b, c, formats, negated), 2 if formats[2] == HALF else 4


def _part(operand: Operand, skipped: int) -> Operand:
    return Operand("R", (RZ if operand.number == RZ else operand.number + skipped,))


@meaning(*MNEMONICS)
def multiply_tiles(op: Operation) -> None:
    if op.has("SP"):
        raise op.unsupported("sparse matrices")
    columns = op.option({match[0]: int(match[1]) for match in map(_SHAPE.fullmatch, op.instruction.modifiers) if match})
    result, held = op.take(), op.take() if op.remaining[0].kind == "R" else None
    descriptors, addend, condition = op.take(), op.take(), op.take_predicate()
    negates_a, negates_b, turns_a, turns_b = (
        op.marked(descriptors, it) for it in (".negA", ".negB", ".tnspA", ".tnspB")
    )
    multiply, count = _arithmetic(op, (negates_a or bool(held and op.marked(held, "-")), negates_b))
    (committed,) = op.trace.read(COMMITTED)
    if op.remaining and op.take().name == "gsb0":
        op.trace.write(COMMITTED, [committed + 1])
    if result.number == RZ:  # how the compiler commits an empty group
        op.truth(condition, TRUE)
        return
    op.trace.write(Registers(MATRIX_ISSUES, result.number), [committed + 1])
    for tile in range(columns // 8):
        op.next_step()
        row = (wave_property("index").to(U32) & 3) * 16 + (LANE >> 2)
        if held:
            a = op.words(held, 4)
        else:
            left = _Tile(op, descriptors.number, turns_a)
            a = [left.word(row + 8 * half, block) for block in (0, 1) for half in (0, 1)]
        right, column = _Tile(op, descriptors.number + 2, turns_b), op.trace.immediate(8 * tile) + (LANE >> 2)
        adds = op.truth(condition, TRUE)
        c = [select(adds, word, 0) for word in op.words(_part(addend, count * tile), count)]
        op.put(_part(result, count * tile), *multiply(a, [right.word(column, block) for block in (0, 1)], c))


@meaning("WARPGROUP")
def wait_for_tiles(op: Operation) -> None:
    if op.option({"ARRIVE": False, "DEPBAR": True}):
        op.option({"LE": True})
        op.take()
        (committed,), (finished,), allowed = op.trace.read(COMMITTED), op.trace.read(FINISHED), op.source()
        op.trace.write(FINISHED, [select(committed > finished + allowed, committed - allowed, finished)])


@meaning("USETMAXREG")
def change_registers(op: Operation) -> None:
    op.has("TRY_ALLOC", "DEALLOC", "CTAPOOL")
    op.put(op.take_predicate(), TRUE)
    op.literal()
