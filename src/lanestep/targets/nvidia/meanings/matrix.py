"""HMMA: D = A * B + C for a 16xK A and a Kx8 B, spread over the registers of a warp as PTX's mma.sync lays them out.

The tensor core does not add one product after another. It aligns all products and C to the largest exponent among
them, cuts each to 25 bits after the point, adds them exactly, and cuts the sum to the result's format.
"""

from collections.abc import Sequence

from lanestep.lanes import floats
from lanestep.lanes.floats import BFLOAT, HALF, SINGLE, Format, Rounding
from lanestep.lanes.functions import LANE, fold, maximum, pick, table
from lanestep.lanes.values import F32, F64, Value, const, select
from lanestep.targets.nvidia.machine import WARP_SIZE
from lanestep.targets.nvidia.meanings.conversions import float_result
from lanestep.targets.nvidia.meanings.integer import packed
from lanestep.targets.nvidia.meanings.operation import Operation, meaning

_TF32 = Format(8, 10)
_KEPT_BITS = 25


def _items(op: Operation, count: int, format: Format) -> list[Value]:
    """The next operand's items in one lane, as F32."""
    operand = op.take()
    if format.bits > 16:
        return [(word & -1 << 23 - format.fraction_bits).view(F32) for word in op.words(operand, count)]
    return [floats.unpack(word >> at, format) for word in op.words(operand, count // 2) for at in (0, 16)]


def _scale(x: Value, format: Format) -> Value:
    """The power of two that a factor's exponent field stands for. Zero takes no part in the alignment."""
    return select(x == 0, 0.0, maximum(floats.leading_power(x), format.smallest_normal))


@meaning("HMMA")
def multiply_matrices(op: Operation) -> None:
    depth, output = op.option({"1684": 4, "1688": 8, "16816": 16}), op.option({"F16": HALF, "F32": SINGLE})
    format = op.option({"BF16": BFLOAT, "TF32": _TF32}, HALF)
    result, a, b = op.take(), table(_items(op, depth // 2, format)), table(_items(op, depth // 4, format))
    addends = [item.to(F64) for item in _items(op, 4, output)]
    pair_bits = int(format.bits == 16)  # a register holds two neighbours along K, or one

    def factors(k: Value) -> list[tuple[Value, Value]]:
        """For this lane's four results: rows g and g + 8, columns 2t and 2t + 1, where the lane is 4g + t."""
        within, owner, block = k & pair_bits, (k >> pair_bits) & 3, k >> pair_bits + 2
        rows = [pick(a, ((2 * block + row << pair_bits) + within) * WARP_SIZE + owner + (LANE & ~3)) for row in (0, 1)]
        columns = [
            pick(b, ((block << pair_bits) + within) * WARP_SIZE + owner + (LANE & 3) * 8 + 4 * at) for at in (0, 1)
        ]
        return [(row.to(F64), column.to(F64)) for row in rows for column in columns]

    def widen(k: Value, *tops: Value) -> Sequence[Value]:
        return [
            maximum(_scale(x, format) * _scale(y, format), top) for (x, y), top in zip(factors(k), tops, strict=True)
        ]

    tops = fold(depth, [maximum(_scale(addend, output), 2.0**-300) for addend in addends], widen)
    quanta = [select(floats.is_finite(top), top, 1.0) * 2.0**-_KEPT_BITS for top in tops]
    inverses = [1.0 / quantum for quantum in quanta]

    def add(k: Value, *sums: Value) -> Sequence[Value]:
        terms = zip(factors(k), inverses, sums, strict=True)
        return [total + floats.round_whole(x * y * inverse, Rounding.ZERO) for (x, y), inverse, total in terms]

    starts = [
        floats.round_whole(c * inverse, Rounding.ZERO) + const(0.0, F64)
        for c, inverse in zip(addends, inverses, strict=True)
    ]
    sums = [total * quantum for total, quantum in zip(fold(depth, starts, add), quanta, strict=True)]
    if output == HALF:
        halves = [float_result(floats.round_to(total, HALF, Rounding.NEAREST), HALF) for total in sums]
        op.put(result, packed(16, halves[:2]), packed(16, halves[2:]))
    else:
        cut = [
            select(abs(total) >= 2.0**128, total.to(F32), floats.round_to(total, SINGLE, Rounding.ZERO))
            for total in sums
        ]
        op.put(result, *(float_result(total, SINGLE) for total in cut))
