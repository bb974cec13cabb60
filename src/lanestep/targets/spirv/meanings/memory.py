"""Pointers, loads, stores, copies, atomics and barriers."""

import operator
from collections.abc import Callable, Sequence

from lanestep.core.errors import UnsupportedError
from lanestep.engine.layout import REGION_SHIFT
from lanestep.engine.memory import LOCAL_WINDOW, SHARED_WINDOW
from lanestep.lanes.floats import HALF, round_to
from lanestep.lanes.functions import ballot, lanes_of, quotient
from lanestep.lanes.trace import Address, Space, Use
from lanestep.lanes.values import I64, U64, Type, Value, select
from lanestep.targets.portable.cells import EXEC, Cell, Work, as_kind, constant
from lanestep.targets.portable.emitter import address_at, pointed
from lanestep.targets.portable.launching import SIZES, block_threads, fixed_number, local_index
from lanestep.targets.portable.maths import greatest, least
from lanestep.targets.spirv.binary import Op
from lanestep.targets.spirv.grammar import enumerant
from lanestep.targets.spirv.meanings.rules import ROUNDINGS, meaning
from lanestep.targets.spirv.values import Values

_ALIGNED, _TERMS_IN_A_STEP = 2, 4
# How the operand is read, and the new item from the old one and that.
_ATOMICS: dict[str, tuple[str, Callable[[Value, Value], Value]]] = {
    "Exchange": ("u", lambda old, new: new), "IAdd": ("u", operator.add), "ISub": ("u", operator.sub),
    "IIncrement": ("u", operator.add), "IDecrement": ("u", operator.sub), "SMin": ("s", least), "UMin": ("u", least),
    "SMax": ("s", greatest), "UMax": ("u", greatest), "And": ("u", operator.and_), "Or": ("u", operator.or_),
    "Xor": ("u", operator.xor), "FAddEXT": ("f", operator.add), "FMinEXT": ("f", least), "FMaxEXT": ("f", greatest),
    "FlagTestAndSet": ("u", lambda old, one: one),
}  # fmt: skip


def _alignment(operands: Sequence[int]) -> int:
    return operands[1] if operands and operands[0] & _ALIGNED else 0


def scope_of(values: Values, id: int) -> str:
    return enumerant("Scope", values.number(id))


@meaning("Variable")
def variable(values: Values, op: Op) -> None:
    for initial in op.words[1:]:
        values.store(op.result, values[initial])


@meaning("Load")
def load(values: Values, op: Op) -> None:
    values.load(op.words[0], values[op.result], _alignment(op.words[1:]))


@meaning("Store")
def store(values: Values, op: Op) -> None:
    values.store(op.words[0], values[op.words[1]], _alignment(op.words[2:]))


def _advance(values: Values, result: Cell, base: Cell, terms: Sequence[tuple[Cell, int]], offset: int = 0) -> None:
    """Each term is an index and its stride."""
    for start in range(0, len(terms) or 1, _TERMS_IN_A_STEP):
        with values.emitter.step() as work:
            address = work.get(base) + (work.get(constant(offset, 64)) if offset else 0)
            for index, stride in terms[start : start + _TERMS_IN_A_STEP]:
                address += work.get(index, "s").to(U64) * work.immediate(stride).to(U64)
            work.put(result, address)
        base, offset = result, 0


@meaning("AccessChain InBoundsAccessChain PtrAccessChain InBoundsPtrAccessChain")
def access_chain(values: Values, op: Op) -> None:
    if op.result in values.promoted:
        return
    (base, *indices), steps, offset = op.words, [], 0
    shape = values.pointee(base)
    if "Ptr" in op.name:
        steps.append((indices.pop(0), values.shape_of(base).stride or shape.size))
    for index in indices:
        steps += [(index, shape.stride)] * bool(shape.element)
        distance, _, shape = shape.part(0 if shape.element else values.number(index))
        offset += distance
    values.pointees[op.result] = shape
    offset += sum(values.number(it) * stride for it, stride in steps if values.is_number(it))
    terms = [(values[it][0], stride) for it, stride in steps if not values.is_number(it)]
    _advance(values, values[op.result][0], values[base][0], terms, offset)


@meaning("ArrayLength")
def array_length(values: Values, op: Op) -> None:
    if op.words[0] not in values.buffers:
        raise UnsupportedError("the length of an array has a meaning only for a buffer's own variable")
    offset, _, array = values.pointee(op.words[0]).part(op.words[1])
    with values.emitter.step() as work:
        size = fixed_number(work, SIZES + values.buffers[op.words[0]])
        work.put(values[op.result][0], quotient(greatest(size, size.like(offset)) - offset, size.like(array.stride)))


@meaning("ConvertPtrToU ConvertUToPtr")
def convert_pointer(values: Values, op: Op) -> None:
    if values.declared.addressing == "Physical32":
        raise UnsupportedError("with Physical32, a pointer as a number has no meaning yet; use Physical64")
    values.emitter.copy(values[op.result], values[op.words[0]])


@meaning("PtrDiff")
def difference(values: Values, op: Op) -> None:
    with values.emitter.step() as work:
        a, b = (work.get(values[it][0], "s") for it in op.words)
        stride = values.shape_of(op.words[0]).stride or values.pointee(op.words[0]).size
        work.put(values[op.result][0], quotient(a - b, work.immediate(stride).to(I64)))


@meaning("GenericCastToPtrExplicit")
def checked_cast(values: Values, op: Op) -> None:
    with values.emitter.step() as work:
        pointer = work.get(values[op.words[0]][0])
        is_shared, is_own = (pointer >> REGION_SHIFT == it >> REGION_SHIFT for it in (SHARED_WINDOW, LOCAL_WINDOW))
        fits = {Space.SHARED: is_shared, Space.LOCAL: is_own}.get(values.space(op.result), ~(is_shared | is_own))
        work.put(values[op.result][0], select(fits, pointer, 0))


Side = tuple[Space, Cell, Callable[[Work], Value | int]]  # a pointer, and the bytes from one item to the next


def copy_items(values: Values, target: Side, source: Side, count: Cell, size: int, is_shared_out: bool = False) -> None:
    """Items of `size` bytes, byte by byte. If the work `is_shared_out`, the block's threads take turns."""
    (counter,) = values.scratch(64)
    with values.emitter.step(is_masked=False) as work:
        work.put(counter, local_index().to(U64) * is_shared_out)
    with values.emitter.step(is_masked=False) as work:
        at = work.get(counter)
        goes_on = lanes_of(work.read(EXEC)[0]) & (at < work.get(count).to(U64) * size)
        item, bytes_in = at >> size.bit_length() - 1, at & size - 1
        to, start = (
            address_at(space, work.get(it) + item * gap(work) + bytes_in) for space, it, gap in (target, source)
        )
        work.store(to, work.load(start, Type("u", 8), 1, goes_on), goes_on)
        work.put(counter, at + (block_threads(work) if is_shared_out else 1))
        work.repeat(ballot(goes_on) != 0)


def copy_bytes(values: Values, target: tuple[Space, Cell], source: tuple[Space, Cell], count: Cell) -> None:
    copy_items(values, (*target, lambda work: 1), (*source, lambda work: 1), count, 1)


@meaning("CopyMemory")
def copy(values: Values, op: Op) -> None:
    cells = values.scratch_for(values.pointee(op.words[0]))
    values.load(op.words[1], cells, _alignment(op.words[2:]))
    values.store(op.words[0], cells, _alignment(op.words[2:]))


@meaning("CopyMemorySized")
def copy_sized(values: Values, op: Op) -> None:
    target, source = ((values.space(it), values[it][0]) for it in op.words[:2])
    copy_bytes(values, target, source, values[op.words[2]][0])


@meaning("GroupAsyncCopy")
def group_copy(values: Values, op: Op) -> None:
    scope, *pointers, count, stride, _ = op.words
    if scope_of(values, scope) != "Workgroup":
        raise UnsupportedError("a copy by a subgroup has no meaning yet")
    size = values.pointee(pointers[0]).size

    def side(pointer: int) -> Side:
        gap = constant(1) if values.space(pointer) == Space.SHARED else values[stride][0]
        return values.space(pointer), values[pointer][0], lambda work: work.get(gap).to(U64) * size

    copy_items(values, side(pointers[0]), side(pointers[1]), values[count][0], size, is_shared_out=True)
    values.emitter.copy(values[op.result], [constant(0, 64)])


@meaning(
    "OpenCL: vloadn vstoren vload_half vload_halfn vloada_halfn vstore_half vstore_half_r vstore_halfn vstore_halfn_r"
    " vstorea_halfn vstorea_halfn_r"
)
def vector_access(values: Values, op: Op) -> None:
    is_load = "vload" in op.name
    data, index, pointer, *rest = (op.result, *op.words) if is_load else op.words
    cells, (address,), bits = values[data], values.scratch(64), values.pointee(pointer).bits
    items = values.scratch(*[bits] * len(cells)) if "half" in op.name else cells
    count = 4 if len(cells) == 3 and "a_half" in op.name else len(cells)
    _advance(values, address, values[pointer][0], [(values[index][0], count * bits // 8)])
    locate, placed = pointed(values.space(pointer), address), [(at * bits // 8, it) for at, it in enumerate(items)]
    if is_load:
        values.emitter.load(locate, placed)
    for cell, item in zip(cells, items, strict=True) if items is not cells else ():
        with values.emitter.step() as work:
            if is_load:
                work.put(cell, work.get(item, "f"))
            else:
                work.put(item, round_to(work.get(cell, "f"), HALF, ROUNDINGS[rest[0] if rest else 0]))
    if not is_load:
        values.emitter.store(locate, placed)


def _atomic_address(values: Values, work: Work, op: Op) -> Address:
    return values.locate(op.words[0], Use.ATOMIC)(work, 0)


@meaning(" ".join(f"Atomic{it}" for it in _ATOMICS))
def atomic(values: Values, op: Op) -> None:
    (kind, update), bits = _ATOMICS[op.name.removeprefix("OpAtomic")], values.pointee(op.words[0]).bits
    if kind == "f" and bits == 16:
        raise UnsupportedError("atomics on halves have no meaning yet")
    with values.emitter.step() as work:
        operand = work.get(values[op.words[3]][0] if op.words[3:] else constant(1, bits))
        old = work.atomic(
            _atomic_address(values, work, op), lambda *it: update(*(as_kind(x, kind) for x in it)), operand
        )
        work.put(values[op.result][0], old != 0 if "Flag" in op.name else old)


@meaning("AtomicCompareExchange AtomicCompareExchangeWeak")
def compare_exchange(values: Values, op: Op) -> None:
    with values.emitter.step() as work:
        address, operands = _atomic_address(values, work, op), [work.get(values[it][0]) for it in op.words[4:]]
        work.put(
            values[op.result][0], work.atomic(address, lambda old, new, it: select(old == it, new, old), *operands)
        )


@meaning("AtomicLoad")
def atomic_load(values: Values, op: Op) -> None:
    values.emitter.load(values.locate(op.words[0], Use.ATOMIC), [(0, values[op.result][0])])
    fence(values, op)


@meaning("AtomicStore AtomicFlagClear")
def atomic_store(values: Values, op: Op) -> None:
    with values.emitter.step() as work:
        new = work.get(values[op.words[3]][0] if op.words[3:] else constant(0))
        work.atomic(_atomic_address(values, work, op), lambda old, new: new, new)


@meaning("MemoryBarrier")
def fence(values: Values, op: Op) -> None:
    with values.emitter.step() as work:
        work.fence = True


@meaning("ControlBarrier GroupWaitEvents")
def barrier(values: Values, op: Op) -> None:
    """A subgroup is a wave, whose lanes are never apart."""
    if (scope := scope_of(values, op.words[0])) not in ("Subgroup", "Workgroup"):
        raise UnsupportedError(f"a barrier for the scope {scope} has no meaning")
    if scope == "Workgroup":
        values.flow.barrier(values.checks_barriers)


@meaning("Nop LifetimeStart LifetimeStop AssumeTrueKHR OpenCL: prefetch")
def nothing(values: Values, op: Op) -> None:
    pass
