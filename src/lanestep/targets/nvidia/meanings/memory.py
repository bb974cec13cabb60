"""Loads and stores in every space. The emulator has no caches, and finishes each access at once."""

from lanestep.engine.layout import REGION_SHIFT
from lanestep.engine.memory import LOCAL_WINDOW, SHARED_WINDOW
from lanestep.lanes.functions import LANE, halves, join, pick, table, wave_property
from lanestep.lanes.naming import named
from lanestep.lanes.trace import Address, Space, Use
from lanestep.lanes.values import I8, I16, TRUE, U8, U16, U32, U64, Type, Value, const, select
from lanestep.targets.nvidia.encoding.operands import RZ, Operand
from lanestep.targets.nvidia.meanings.integer import packed
from lanestep.targets.nvidia.meanings.operation import ZERO, Operation, meaning

_SIZES = {"U8": (U8, 1), "S8": (I8, 1), "U16": (U16, 1), "S16": (I16, 1), "64": (U32, 2), "128": (U32, 4)}
_SPACES = {"G": Space.GLOBAL, "S": Space.SHARED, "L": Space.LOCAL}
_WINDOWS = {Space.SHARED: SHARED_WINDOW, Space.LOCAL: LOCAL_WINDOW}
_CACHE_HINTS = ("EF", "EL", "LU", "EU", "NA", "LTC64B", "LTC128B", "LTC256B", "BYPASS", "U", "ENL2")
ORDERINGS = ("CONSTANT", "STRONG", "MMIO", "PRIVATE", "CTA", "SM", "GPU", "SYS", "VC")


def space_of(mnemonic: str) -> Space:
    return _SPACES.get(mnemonic[-1], Space.GENERIC)


def address_of(op: Operation, operand: Operand, space: Space) -> Address:
    op.has(*_CACHE_HINTS, *ORDERINGS)
    if operand.kind.startswith("desc"):
        op.registers("UR", operand.number, 2)  # it holds the cache policy, which changes no result
    if space in _WINDOWS:
        return Address(space, op.offset(operand), const(_WINDOWS[space] >> 32, U32))
    if not op.has("E"):
        raise op.unsupported("32-bit addresses: add .E")
    op.marked(operand, ":64")
    narrow = op.marked(operand, ":U32")
    low, high = [*op.registers("R", operand.term("R"), 1 if narrow else 2), ZERO][:2]
    immediate = join(*op.words(Operand("I", (operand.term("I") or 0,)), 2))
    return Address(space, low, high, join(*op.registers("UR", operand.term("UR"), 2)) + immediate)


def size_of(op: Operation) -> tuple[Type, int]:
    return op.option(_SIZES, (U32, 1))


def _extended(item: Value) -> Value:
    return item.to(Type(item.type.kind, 32))


def _halves_of(address: Address) -> list[Address]:
    return [address._replace(offset=address.offset + at, use=Use.QUIET) for at in (0, 16)]


@meaning("LDG", "LD", "LDS", "LDL")
def load(op: Operation) -> None:
    if op.remaining[0].kind == "P":
        raise op.unsupported("a predicate result")
    if op.has("256"):  # the upper half is named first
        upper, lower, address = op.take(), op.take(), address_of(op, op.take(), space_of(op.mnemonic))
        op.trace.touch(address, 32, wanted := op.predicate(TRUE))
        for result, part in zip((lower, upper), _halves_of(address), strict=True):
            op.put(result, *op.trace.load(part, U32, 4, wanted))
        return
    result, address = op.take(), address_of(op, op.take(), space_of(op.mnemonic))
    op.put(result, *map(_extended, op.trace.load(address, *size_of(op), op.predicate(TRUE))))


@meaning("LDC", "ULDC", "LDCU")
def load_constant(op: Operation) -> None:
    op.put(op.take(), *map(_extended, op.trace.load(op.constant_address(op.take()), *size_of(op))))


@meaning("STG", "ST", "STS", "STL")
def store(op: Operation) -> None:
    address, (type, count) = address_of(op, op.take(), space_of(op.mnemonic)), size_of(op)
    if op.has("256"):
        op.trace.touch(address, 32, writes=True)
        for part in _halves_of(address):
            op.trace.store(part, op.words(op.take(), 4))
        return
    op.trace.store(address, [word.to(type) for word in op.words(op.take(), count)])


@named(
    "read_or_zero({wanted})",
    "read_or_zero reads the source but for as many last bytes as the low bits of its address say, which become zeros",
)
def _load_with_zero_fill(op: Operation, source: Address, count: int, wanted: Value) -> list[Value]:
    """The low bits of the address say how many bytes at the end are not read, and become zeros."""
    low, high = halves(join(source.low, source.high) + source.offset)
    missing = low & 4 * count - 1
    start, length = low - missing, select(wanted, 4 * count - missing, 0)

    def read(offset: Value | int, type: Type, where: Value) -> Value:
        return op.trace.load(Address(source.space, start + offset, high, use=Use.QUIET), type, 1, where)[0].to(U32)

    op.trace.touch(Address(source.space, start, high), 1, length != 0)
    tail = read(length & ~3, U16, length & 2 != 0) | read(length & ~1, U8, length & 1 != 0) << (length & 2) * 8
    return [read(4 * at, U32, length >= 4 * at + 4) | select(length >> 2 == at, tail, 0) for at in range(count)]


@meaning("LDGSTS")
def copy_to_shared(op: Operation) -> None:
    target, source = address_of(op, op.take(), Space.SHARED), address_of(op, op.take(), Space.GLOBAL)
    count, wanted = size_of(op)[1], op.predicate(TRUE)
    words = (
        _load_with_zero_fill(op, source, count, wanted)
        if op.has("ZFILL")
        else op.trace.load(source, U32, count, wanted)
    )
    op.trace.store(target._replace(use=Use.COPY), words)


@meaning("LDGDEPBAR")
def commit_copies(op: Operation) -> None:
    """asynchrony.py deals with the waits."""
    op.trace.write_to(wave_property("copies_committed"), wave_property("copies_committed") + 1)


def _matrix_places(op: Operation, operand: Operand) -> list[list[Address]]:
    """Each eight lanes give the rows of one 8x8 matrix, of which each lane holds two items: where those lie."""
    op.option({"16": True})
    transposes, count = op.option({"M88": False, "MT88": True}), op.option({"2": 2, "4": 4}, 1)
    rows = address_of(op, operand, Space.SHARED)
    op.trace.touch(rows, 16, 8 * count > LANE, writes=op.mnemonic == "STSM")
    rows = rows._replace(use=Use.QUIET)
    starts, group, pair = table([rows.low]), LANE >> 2, LANE & 3
    places = [(2 * pair + half, 2 * group) for half in (0, 1)] if transposes else [(group, 4 * pair)]
    return [[rows._replace(low=pick(starts, 8 * at + row) + offset) for row, offset in places] for at in range(count)]


@meaning("LDSM")
def load_matrices(op: Operation) -> None:
    result, words = op.take(), []
    for places in _matrix_places(op, op.take()):
        items = [op.trace.load(place, Type("u", 32 // len(places)))[0].to(U32) for place in places]
        words.append(packed(32 // len(places), items))
    op.put(result, *words)


@meaning("STSM")
def store_matrices(op: Operation) -> None:
    matrices = _matrix_places(op, op.take())
    for places, word in zip(matrices, op.words(op.take(), len(matrices)), strict=True):
        for half, place in enumerate(places):
            op.trace.store(place, [(word >> 16 * half).to(Type("u", 32 // len(places)))])


@named("is_in_{space}({pointer})")
def _points_into(pointer: Value, space: Space) -> Value:
    region = pointer.view(U64) >> REGION_SHIFT
    shared, local = (region == window >> REGION_SHIFT for window in _WINDOWS.values())
    return {Space.SHARED: shared, Space.LOCAL: local, Space.GLOBAL: ~(shared | local)}[space]


def lies_in(address: Address, space: Space) -> Value:
    return _points_into(join(address.low, address.high) + address.offset, space)


@meaning("QSPC")
def query_space(op: Operation) -> None:
    result, number = op.take_predicate(), op.take()
    if number.marks or number.number != RZ:
        raise op.unsupported("a register result")
    # Without clusters, the only distributed shared memory is the block's own.
    op.put(result, lies_in(address_of(op, op.take(), Space.GENERIC), op.option({**_SPACES, "D": Space.SHARED})))


@meaning("MEMBAR")
def fence(op: Operation) -> None:
    op.has("SC", "ALL", "ASYNC", *ORDERINGS)
    op.trace.fence = True


@meaning("NOP", "DEPBAR", "ERRBAR", "CGAERRBAR", "CCTL", "CCTLL", "FENCE", "PMTRIG", "ACQBULK", "PREEXIT")
@meaning("UBLKPF", "UTMACMDFLUSH", "UTMACCTL", "UTMAPF", "USETSHMSZ")
def no_effect(op: Operation) -> None:
    """These wait, or act on caches and counters, and so change nothing that the emulator has."""
    op.has(*op.instruction.modifiers)
    while op.remaining:
        operand = op.take()
        for mark in operand.marks:
            op.marked(operand, mark)
