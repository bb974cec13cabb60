"""Atomic updates, which return the old value, and reductions, which do not."""

import operator
from collections.abc import Callable
from functools import partial

from lanestep.lanes import floats
from lanestep.lanes.floats import BFLOAT, HALF, Format, Rounding
from lanestep.lanes.functions import join, maximum, minimum
from lanestep.lanes.trace import Space
from lanestep.lanes.values import F32, F64, I32, I64, TRUE, U32, U64, Value, const, select
from lanestep.targets.nvidia.meanings.floating import canonical, with_double_nan
from lanestep.targets.nvidia.meanings.half import narrow_bits
from lanestep.targets.nvidia.meanings.integer import COMBINE, packed
from lanestep.targets.nvidia.meanings.memory import address_of, space_of
from lanestep.targets.nvidia.meanings.operation import Operation, meaning

Update = Callable[..., Value]
_UPDATES: dict[str, Update] = {
    **COMBINE,
    "ADD": operator.add,
    "MIN": minimum,
    "MAX": maximum,
    "EXCH": lambda old, new: new,
    "INC": lambda old, limit: select(old >= limit, 0, old + 1),
    "DEC": lambda old, limit: select((old == 0) | (old > limit), limit, old - 1),
    "CAS": lambda old, expected, new: select(old == expected, new, old),
}


def _add_singles(old: Value, addend: Value) -> Value:
    return canonical(floats.flush(floats.flush(old.view(F32)) + floats.flush(addend.view(F32))))


def _add_doubles(old: Value, addend: Value) -> Value:
    a, b = old.view(F64), addend.view(F64)
    return with_double_nan(a + b, b, a)


def _add_pairs(format: Format, old: Value, addend: Value) -> Value:
    pairs = [[floats.unpack(word >> at, format) for word in (old, addend)] for at in (0, 16)]
    sums = [floats.narrow_fma(a, const(1.0, F32), b, format, Rounding.NEAREST) for a, b in pairs]
    return packed(16, [narrow_bits(total, format) for total in sums])


# How to add, and how many items.
_FLOAT_ADDS: dict[str, tuple[Update, int]] = {
    "F32": (_add_singles, 1), "F32x2": (_add_singles, 2), "F32x4": (_add_singles, 4), "F64": (_add_doubles, 1),
    **{f"F16x{2 * count}": (partial(_add_pairs, HALF), count) for count in (1, 2, 4)},
    **{f"BF16x{2 * count}": (partial(_add_pairs, BFLOAT), count) for count in (1, 2, 4)},
}  # fmt: skip


@meaning("ATOM", "ATOMG", "ATOMS", "REDG")
def atomic(op: Operation) -> None:
    done = op.take_predicate()
    result = op.take() if op.mnemonic != "REDG" else None
    address = address_of(op, op.take(), space_of(op.mnemonic) & ~Space.LOCAL)
    op.put(done, TRUE)  # false would send the compiler's code to a slower way of doing the same
    if op.has("POPC"):  # the lanes that share an address add their number to it at once
        op.has("INC", "32")
        op.put(result, op.trace.atomic(address, operator.add, const(1, U32)))
        return
    tests = op.has("CAST")  # compare and store: the result is whether it stored
    op.has("SPIN")
    update, count = _UPDATES["CAS"] if tests else op.option(_UPDATES), 1
    type = U64 if "F64" in op.instruction.modifiers else op.option({"S32": I32, "64": U64, "S64": I64}, U32)
    if update is operator.add and op.has("RN"):
        op.has("FTZ")
        update, count = op.option(_FLOAT_ADDS)
    sources = [op.words(op.take(), count * type.bits // 32) for _ in range(len(op.remaining))]
    if count > 1:
        op.trace.load(address, U32, count)  # a vector must be aligned as a whole
    olds = []
    for index in range(count):
        operands = [(join(*words) if type.bits == 64 else words[index]).view(type) for words in sources]
        old = op.trace.atomic(address._replace(offset=address.offset + 4 * index), update, *operands)
        olds.append((old == operands[0]).to(type) if tests else old)
    op.put(result, *olds)
