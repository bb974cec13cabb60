"""Scalar, flat, global, scratch, buffer and local memory. Every access finishes at once."""

import operator
import re
from collections.abc import Callable, Sequence

from lanestep.engine.memory import LOCAL_WINDOW, SHARED_WINDOW
from lanestep.lanes.functions import LANE, fold, join, pick, table
from lanestep.lanes.naming import named
from lanestep.lanes.trace import Address, Space
from lanestep.lanes.values import I32, I64, TRUE, U32, U64, Type, Value, const, select
from lanestep.targets.amd.instruction import Operand
from lanestep.targets.amd.meanings.formulas import formula_for, packed
from lanestep.targets.amd.meanings.lane_patterns import is_on
from lanestep.targets.amd.meanings.operation import ZERO, Operation, from_bits, lane_type, meaning, to_bits, words_of

_CACHE_POLICY = ("glc", "slc", "dlc", "scc", "sc0", "sc1", "nt", "nv", "th", "scope")
_OLD_SIZES = {
    "ubyte": "u8",
    "sbyte": "i8",
    "byte": "b8",
    "ushort": "u16",
    "sshort": "i16",
    "short": "b16",
    "dword": "b32",
}
_SIZE = r"((?:d16_)?(?:hi_)?(?:[biu]\d+|[us]?byte|[us]?short|dword(?:x\d+)?)(?:_d16)?(?:_hi)?)"
_SPACE = "(flat|global|scratch|buffer)"
_ADDS_THREAD = 23  # in a buffer descriptor's last word: it describes scratch
SCRATCH_DESCRIPTOR = (0, 0, 0xFFFFFFFF, 1 << _ADDS_THREAD)


def _shape(size: str) -> tuple[Type, int, int | None]:
    """The type of an item, how many there are, and where in its register a 16-bit value lies."""
    parts = size.split("_")
    name = next(part for part in parts if part not in ("d16", "hi"))
    bits = 32 * int(name[6:]) if name.startswith("dwordx") else int(_OLD_SIZES.get(name, name)[1:])
    kind = "i" if _OLD_SIZES.get(name, name)[0] == "i" else "u"
    return Type(kind, min(bits, 32)), max(bits // 32, 1), 16 * ("hi" in parts) if "d16" in parts else None


def _load(op: Operation, result: Operand, address: Address, size: str, where: Value = TRUE) -> None:
    type, count, place = _shape(size)
    words = [item.to(Type(type.kind, 32)).view(U32) for item in op.trace.load(address, type, count, where)]
    op.put_words(result, words if place is None else [op.merged(result, words[0], place, 16)])


def _store(op: Operation, data: Operand, address: Address, size: str, where: Value = TRUE) -> None:
    type, _, place = _shape(size)
    op.trace.store(address, [(word >> (place or 16 * (data.half == "h"))).to(type) for word in op.words(data)], where)


def _offset(op: Operation, name: str = "offset", scale: int = 1) -> Value:
    return op.trace.immediate(op.number(name) * scale)


def _sign_extended(word: Value) -> Value:
    return word.view(I32).to(I64).view(U64)


def _window(space: Space, low: Value) -> Address:
    return Address(
        space, low, const((SHARED_WINDOW if space == Space.SHARED else LOCAL_WINDOW) >> 32, U32), alignment=1
    )


_BUFFER_NOTE = (
    "a buffer's descriptor has its base, its stride and its size; one for scratch gives each lane its own part"
)


def _is_scratch(descriptor: Sequence[Value]) -> Value:
    return descriptor[3].field(_ADDS_THREAD, 1) != 0


@named("buffer_base({descriptor}, {scalar})", _BUFFER_NOTE)
def _buffer_base(descriptor: Sequence[Value], scalar: Value) -> Value:
    return select(_is_scratch(descriptor), LOCAL_WINDOW, join(descriptor[0], descriptor[1] & 0xFFFF) + scalar.to(U64))


@named(
    lambda descriptor, scalar, index, *_: "{offset}" if index is ZERO else "({index} * stride({descriptor}) + {offset})"
)
def _buffer_offset(descriptor: Sequence[Value], scalar: Value, index: Value, offset: Value, wave_size: int) -> Value:
    # In scratch, the scalar parts of an address count the bytes of all lanes.
    own = (descriptor[0] + scalar >> wave_size.bit_length() - 1) + offset
    return select(_is_scratch(descriptor), own, index * descriptor[1].field(16, 14) + offset)


@named("is_in_buffer({descriptor}, {place})")
def _is_in_buffer(descriptor: Sequence[Value], place: Value, size: int) -> Value:
    return _is_scratch(descriptor) | (place.to(U64) + size <= descriptor[2].to(U64))


def _buffer_address(op: Operation, lanes: Operand, size: int) -> tuple[Address, Value]:
    descriptor, scalar, vector = op.words(op.take()), op.bits(op.take()), op.words(lanes) if lanes.registers else []
    index = vector.pop(0) if (indexed := op.has("idxen")) else ZERO
    offset = _offset(op) + (vector.pop(0) if op.has("offen") else 0)
    low = _buffer_offset(descriptor, scalar, index, offset, op.processor.wave_size)
    address = Address(Space.GLOBAL | Space.LOCAL, low, ZERO, _buffer_base(descriptor, scalar), alignment=1)
    return address, _is_in_buffer(descriptor, *((index, 1) if indexed else (offset, size)))


def _address(op: Operation, space: str, lanes: Operand, size: int) -> tuple[Address, Value]:
    """From the vector operand, and those that follow the data. Also the lanes that are inside their buffer."""
    op.has(*_CACHE_POLICY)
    if space == "buffer":
        return _buffer_address(op, lanes, size)
    scalar = op.take() if op.operands else Operand("off")
    if space == "scratch":
        return _window(Space.LOCAL, op.bits(lanes) + (op.bits(scalar) + _offset(op))), TRUE
    low, high = [*op.words(lanes), ZERO][:2]
    base = _sign_extended(_offset(op)) + (op.bits(scalar, "b64") if scalar.registers else 0)
    return Address(Space.GLOBAL if space == "global" else Space.GENERIC, low, high, base, alignment=1), TRUE


@meaning(f"{_SPACE}_(load|store)_{_SIZE}")
def load_or_store(op: Operation, space: str, direction: str, size: str) -> None:
    data, lanes = op.take(), op.take()
    data, lanes = (lanes, data) if direction == "store" and space != "buffer" else (data, lanes)
    type, count, _ = _shape(size)
    address, inside = _address(op, space, lanes, count * type.bits // 8)
    (_load if direction == "load" else _store)(op, data, address, size, inside)


@meaning(f"s_(buffer_)?load_{_SIZE}")
def scalar_load(op: Operation, through_buffer: str | None, size: str) -> None:
    op.has(*_CACHE_POLICY)
    result, (low, high, *_), step = op.take(), op.words(op.take()), op.take()
    if step.registers:
        offset = op.bits(step).to(U64)
    else:
        offset = _sign_extended(op.trace.immediate(0 if step.text == "null" else int(step.text, 0)))
    offset += _sign_extended(_offset(op))
    _load(
        op,
        result,
        Address(Space.GLOBAL, low, high & 0xFFFF if through_buffer else high, offset, _shape(size)[0].bits // 8),
        size,
    )


def _by_formula(name: str) -> Callable[[Value, Value], Value]:
    formula = formula_for(name)
    assert formula

    def update(old: Value, x: Value) -> Value:
        return to_bits(formula.function(from_bits(old, formula.result), from_bits(x, formula.result)), formula.result)

    return update


_UPDATES: dict[str, Callable[..., Value]] = {
    "and": operator.and_, "or": operator.or_, "xor": operator.xor, "rsub": lambda old, x: x - old,
    **dict.fromkeys(("swap", "wrxchg", "storexchg"), lambda old, x: x),
    **dict.fromkeys(("cmpswap", "cmpstore"), lambda old, new, expected: select(old == expected, new, old)),
    "cmpst": lambda old, expected, new: select(old == expected, new, old),
    "mskor": lambda old, mask, bits: old & ~mask | bits,
    "inc": lambda old, limit: select(old >= limit, 0, old + 1),
    "dec": lambda old, limit: select((old == 0) | (old > limit), limit, old - 1),
    **dict.fromkeys(("csub", "sub_clamp"), lambda old, x: select(old < x, 0, old - x)),
}  # fmt: skip


def _update(op: Operation, name: str) -> tuple[Callable[..., Value], int]:
    """The update for the rest of an atomic's mnemonic, such as smin_x2 or min_i64, and the bits of an item."""
    match = re.fullmatch(
        r"([suf](?=min|max))?(\w+?)(?:_num)?(?:_(x2)|_(b?[biuf](?:16|32|64)))?", name.replace("_rtn", "")
    )
    assert match
    type = match[4] or {"s": "i", "f": "f"}.get(match[1], "u") + ("64" if match[3] else "32")
    if match[2] == "pk_add":
        return lambda old, x: packed(
            16, [to_bits(from_bits(old >> at, type) + from_bits(x >> at, type), type) for at in (0, 16)]
        ), 32
    if match[2] in ("add", "sub", "min", "max"):
        return _by_formula(f"{match[2]}_{type}"), lane_type(type).bits
    if match[2] not in _UPDATES or "f" in type:
        raise op.unsupported("this operation")
    return _UPDATES[match[2]], lane_type(type).bits


def _atomic(
    op: Operation, name: str, result: Operand | None, address: Address, words: Sequence[Value], where: Value = TRUE
) -> None:
    update, bits = _update(op, name)
    operands = [join(*words[at : at + 2]) for at in range(0, len(words), 2)] if bits == 64 else words
    old = op.trace.atomic(address._replace(alignment=0), update, *operands, where=where)
    if result:
        op.put_words(result, words_of(old))


@meaning(rf"{_SPACE}_atomic_(\w+)")
def atomic(op: Operation, space: str, name: str) -> None:
    if space == "buffer":
        returns = {"glc", "sc0"} & {*op.modifiers} or "RETURN" in op.modifiers.get("th", "")
        data, lanes = op.take(), op.take()
        result = data if returns else None
    else:
        result = op.take() if len(op.operands) == (3 if space == "flat" else 4) else None
        lanes, data = op.take(), op.take()
    address, inside = _address(op, space, lanes, _update(op, name)[1] // 8)
    _atomic(op, name, result, address, op.words(data), inside)


@meaning(f"ds_(?:read|load)_{_SIZE}")
def local_load(op: Operation, size: str) -> None:
    _load(op, op.take(), _window(Space.SHARED, op.source() + _offset(op)), size)


@meaning(f"ds_(?:write|store)_{_SIZE}")
def local_store(op: Operation, size: str) -> None:
    address = _window(Space.SHARED, op.source() + _offset(op))
    _store(op, op.take(), address, size)


@meaning("ds_(read|write|load|store)(?:2|_2addr)(st64|_stride64)?_b(32|64)")
def local_pair(op: Operation, direction: str, strided: str | None, bits: str) -> None:
    result = op.take() if direction in ("read", "load") else None
    base, scale = op.source(), int(bits) // 8 * (64 if strided else 1)
    addresses = [_window(Space.SHARED, base + _offset(op, name, scale)) for name in ("offset0", "offset1")]
    if result:
        op.put_words(result, [word for address in addresses for word in op.trace.load(address, U32, int(bits) // 32)])
    for address in () if result else addresses:
        op.trace.store(address, op.words(op.take()))


def _from_lane(value: Value, lane: Value) -> Value:
    return select(is_on(lane), pick(value, lane), 0)


@meaning("ds_(b?)permute_b32")
def permute(op: Operation, pulls: str) -> None:
    """RDNA permutes within 32 lanes, whatever the size of the wave, until gfx12."""
    processor = op.processor
    span = 32 if processor.has_wave32 and not processor.has_split_counters else processor.wave_size
    result, lane, value = op.take(), LANE & -span | (op.source() + _offset(op) >> 2) & span - 1, op.source()
    if pulls:
        op.put(result, _from_lane(value, lane))
        return
    targets, values = table([lane]), table([value])

    def receive(sender: Value, received: Value) -> list[Value]:
        return [select(is_on(sender) & (pick(targets, sender) == LANE), pick(values, sender), received)]

    op.put(result, fold(processor.wave_size, [ZERO], receive)[0])


@meaning("ds_swizzle_b32")
def swizzle(op: Operation) -> None:
    op.has("offset")
    result, value, pattern = op.take(), op.source(), int.from_bytes(op.instruction.raw[:2], "little")
    if pattern >= 0xC000:
        raise op.unsupported("a rotating or FFT pattern")
    bits = op.trace.immediate(pattern)
    masked = LANE & ~31 | (LANE & bits.field(0, 5) | bits.field(5, 5)) ^ bits.field(10, 5)
    op.put(result, _from_lane(value, LANE & ~3 | bits.field(2 * (LANE & 3), 2) if pattern >> 15 else masked))


@meaning(r"ds_((?!.*src2)\w+_b?[biuf](?:16|32|64))")
def local_atomic(op: Operation, name: str) -> None:
    _update(op, name)
    result = op.take() if "_rtn" in name else None
    address = _window(Space.SHARED, op.source() + _offset(op))
    _atomic(op, name, result, address, [word for _ in list(op.operands) for word in op.words(op.take())])


@meaning(r"buffer_(?:wb|gl\d_)?inv\w*|buffer_wbl2|global_(?:inv|wb|wbinv)")
def fence(op: Operation) -> None:
    op.operands.clear()
    op.modifiers.clear()
    op.trace.fence = True
