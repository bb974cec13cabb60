"""What a send's descriptor asks of the unit that gets it."""

from typing import NamedTuple

from lanestep.core.errors import UnsupportedError, plural
from lanestep.targets.intel.instruction import Statement

SHARED, NONCOHERENT, STATELESS = 254, 253, 255
_UNITS = {2: "smpl", 3: "gtwy", 7: "ts", 9: "dcro", 10: "dc0", 12: "dc1"}
_UNIT_NAMES = {
    "smpl": "the sampler", "gtwy": "the gateway", "ts": "the thread spawner", "dcro": "the constant cache",
    "dc0": "data port 0", "dc1": "data port 1", "ugm": "global memory", "slm": "shared local memory",
}  # fmt: skip
ATOMICS = ("", *"and or xor mov inc dec add sub revsub imax imin umax umin cmpwr predec".split())
_FLOAT_ATOMICS = ("", "fmax", "fmin", "fcmpwr")
_BLOCK_WORDS = (4, 4, 8, 16, 32, 64)


class Message(NamedTuple):
    unit: str
    payload: tuple[int, ...]  # the numbers of the registers that it sends
    response: int  # how many it gets back
    has_header: bool
    kind: str = ""  # none if it is unknown
    writes: bool = False
    surface: int = 0
    address_bytes: int = 4
    simd: int = 8  # the channels that the payload has room for
    item_bytes: int = 4
    items: tuple[int, ...] = (0,)  # from each channel's address, in units of `item_bytes`
    scale: int = 1  # bytes in a unit of the address
    words: int = 0  # of a block
    start: int = 0  # of a scratch block, in bytes; of the upper half of a register, for a block that goes there
    operation: str = ""


def _block(base: Message, control: int, scale: int) -> Message:
    size = control & 7
    if size >= len(_BLOCK_WORDS):
        return base
    return base._replace(kind="block", words=_BLOCK_WORDS[size], scale=scale, start=16 * (size == 1))


def _port_0(base: Message, descriptor: int, type: int, control: int) -> Message:
    if type & 16:
        words, start = 8 << (descriptor >> 12 & 3), 32 * (descriptor & 0xFFF)
        kind = "scratch" if descriptor >> 16 & 1 else "scratch block"
        return base._replace(kind=kind, writes=bool(descriptor >> 17 & 1), words=words, start=start, surface=STATELESS)
    base = base._replace(writes=type >= 8, simd=8 << (control & 1))
    match type:
        case 0 | 1 | 8:
            return _block(base, control, 1 if type == 1 else 16)
        case 3 | 11:
            return base._replace(kind="scattered", scale=4)
        case 4 | 12 if control >> 2 & 3 < 3:
            return base._replace(kind="byte scattered", item_bytes=1 << (control >> 2 & 3))
    return base._replace(kind="fence" * (type == 7))


def _port_1(base: Message, type: int, control: int) -> Message:
    is_wide = 0x10 <= type <= 0x1A or type == 0x1D
    base = base._replace(address_bytes=4 + 4 * is_wide, writes=type in (9, 0x15, 0x19, 0x1A))
    narrow = 8 if is_wide or control & 16 else 16
    match type:
        case 1 | 9 | 0x11 | 0x19 if control >> 4 & 3 in (1, 2):
            items = tuple(it for it in range(4) if not control >> it & 1)
            return base._replace(kind="untyped surface" * bool(items), simd=16 // (control >> 4 & 3), items=items)
        case 2 | 0x12 if control & 15:
            size = 8 if is_wide and control & 16 else 4
            return base._replace(kind="atomic", simd=narrow, item_bytes=size, operation=ATOMICS[control & 15])
        case 0x1B | 0x1D if control & 15 in (1, 2, 3):
            return base._replace(kind="atomic", simd=narrow, operation=_FLOAT_ATOMICS[control & 3])
        case 0x10 | 0x1A if control & 3 < 3:
            base, count = base._replace(simd=16 if control & 16 else 8), 1 << (control >> 2 & 3)
            if control & 3:
                return base._replace(kind="scattered", item_bytes=4 * (control & 3), items=tuple(range(count)))
            return base._replace(kind="byte scattered" * (count < 8), item_bytes=count)
        case 0x14 | 0x15 if control >> 3 & 3 < 2:
            return _block(base, control, 1)
    return base


def decode_message(statement: Statement) -> Message:
    *registers, extended, described = statement.sources
    if extended.file or described.file:
        raise UnsupportedError("a send whose descriptor is in a register has no meaning yet")
    descriptor, first, second = described.number, registers[0], registers[-1]
    more = int(second.type) if second.type.isdigit() else extended.number >> 6 & 31
    payload = [*range(first.number, first.number + (descriptor >> 25 & 15))]
    payload += range(second.number, second.number + more * (len(registers) > 1 and second.file == "r"))
    unit = statement.function or _UNITS.get(extended.number & 15, f"unit {extended.number & 15}")
    response = descriptor >> 20 & 31 if statement.result and statement.result.file == "r" else 0
    base = Message(unit, tuple(payload), response, bool(descriptor >> 19 & 1), surface=descriptor & 0xFF)
    type, control = descriptor >> 14 & 31, descriptor >> 8 & 63
    if unit in ("dc0", "dcro", "dc1"):
        return _port_1(base, type, control) if unit == "dc1" else _port_0(base, descriptor, type, control)
    if unit in ("ts", "gtwy") and "EOT" in statement.options:
        return base._replace(kind="end of thread")
    if unit == "gtwy" and descriptor & 7 == 4:
        return base._replace(kind="barrier")
    return base._replace(
        kind="fence" * (unit in ("ugm", "ugml", "tgm", "slm") and descriptor & 63 == 31), has_header=False
    )


def in_words(message: Message) -> str:
    unit = _UNIT_NAMES.get(message.unit, message.unit)
    sizes = f"it sends {plural(len(message.payload), 'register')}{' with a header' * message.has_header}"
    sizes += f" to {unit}, and gets {message.response or 'none'} back"
    if message.kind in ("", "fence", "barrier", "end of thread"):
        return f"{message.kind or 'an unknown message'}: {sizes}"
    place = {SHARED: "shared local memory"}.get(message.surface, f"surface {message.surface}")
    place = (
        f"memory, by {8 * message.address_bytes}-bit address" if message.surface in (NONCOHERENT, STATELESS) else place
    )
    what = f"{plural(len(message.items) * message.item_bytes, 'byte')} for each of {message.simd} channels"
    what = plural(4 * message.words, "byte") if message.words else what
    place = f"scratch at {message.start:#x}" if message.kind.startswith("scratch") else place
    return (
        f"{message.kind} {message.operation or ('write' if message.writes else 'read')} of {what}, in {place}: {sizes}"
    )
