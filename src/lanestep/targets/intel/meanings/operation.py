"""An instruction's channels, sources and results, in the lane language."""

from collections.abc import Callable

from lanestep.core.errors import UnsupportedError
from lanestep.core.regions import REGISTER_BYTES
from lanestep.lanes import floats
from lanestep.lanes.floats import DOUBLE, HALF, SINGLE, Format, Rounding
from lanestep.lanes.functions import ACTIVE, LANE, ballot, clamp, halves, join, lanes_of, minimum, wave_property
from lanestep.lanes.naming import named
from lanestep.lanes.trace import RegisterFile, Registers, Trace
from lanestep.lanes.values import F32, F64, I16, I32, I64, TRUE, U16, U32, U64, Type, Value, const, select
from lanestep.targets.intel.instruction import FILES, SIZES, IntelInstruction, Operand
from lanestep.targets.intel.platforms import ACC, ACC_HIGH, ADDRESS, CONTROL, ENABLED, FLAG, GRF, STATE

FORMATS = {"hf": HALF, "f": SINGLE, "df": DOUBLE}
MEANINGS: dict[str, Callable[["Operation"], None]] = {}
_WORDS = {it.name: it for it in (FLAG, CONTROL, STATE, ENABLED)}
_KEEPS_SUBNORMALS = {DOUBLE: 6, SINGLE: 7, HALF: 10}  # bits of cr0
_ROUNDINGS = (Rounding.NEAREST, Rounding.UP, Rounding.DOWN, Rounding.ZERO)
_LAST_BYTE = GRF.count * REGISTER_BYTES


def meaning(*names: str) -> Callable[[Callable[["Operation"], None]], Callable[["Operation"], None]]:
    def register(function: Callable[[Operation], None]) -> Callable[[Operation], None]:
        MEANINGS.update(dict.fromkeys(names, function))
        return function

    return register


def type_of(operand: Operand) -> Type:
    """Halves are kept as bits."""
    name = {"v": "w", "uv": "uw", "vf": "f", "hf": "uw", "": "ud"}.get(operand.type, operand.type)
    if name not in SIZES or name == "bf":
        raise UnsupportedError(f"the type :{name} has no meaning yet")
    return Type("f" if name in FORMATS else "u" if name[0] == "u" else "i", 8 * SIZES[name])


def format_of(operand: Operand) -> Format | None:
    return FORMATS.get("f" if operand.type == "vf" else operand.type)


@named("{text}")
def _elements(
    text: str, trace: Trace, span: Registers, at: int, type: Type, items: tuple[int, ...], writes: bool
) -> Value:
    return trace.region(span, trace.immediate(at), type, items, writes)


@named("{text}")
def spelled_as(text: str, value: Value) -> Value:
    """For pseudocode."""
    return value.view(value.type) if value.op == "const" else Value("view", value.type, (value,))


@named("{condition}")
def _with_bits(old: Value, condition: Value, shift: Value) -> Value:
    return old & ~(ballot(ACTIVE).to(U32) << shift) | ballot(condition & ACTIVE).to(U32) << shift


@named("{text}")
def _word(text: str, trace: Trace, register: Registers) -> Value:
    trace.written.append(register)
    return trace.read(register)[0]


def compare(relation: str, a: Value, b: Value | int) -> Value:
    tests = {"eq": a.__eq__, "lt": a.__lt__, "le": a.__le__, "gt": a.__gt__, "ge": a.__ge__}
    if relation not in (*tests, "ne"):
        raise UnsupportedError(f"the condition ({relation}) has no meaning yet")
    return ~(a == b) if relation == "ne" else tests[relation](b)


class Operation:
    def __init__(self, instruction: IntelInstruction, mode: int | None) -> None:
        """`mode` is what cr0.0 holds here, if that is known."""
        self.instruction, self.statement, self._mode = instruction, instruction.statement, mode
        self.size, self.sources = self.statement.size, self.statement.sources
        self.result = self.statement.result or Operand("null", "null")
        self.trace = Trace(width=self.size, first_lane=self.statement.first)
        self.inexact = False

    @property
    def mode(self) -> int:
        if self._mode is None or self._mode & 1:
            raise UnsupportedError("floats have a meaning only where constants have set cr0, and not to ALT mode")
        return self._mode

    @property
    def rounding(self) -> Rounding:
        return _ROUNDINGS[self.mode >> 4 & 3]

    def flushed(self, value: Value, format: Format) -> Value:
        return value if self.mode >> _KEEPS_SUBNORMALS[format] & 1 else floats.flush(value, format)

    def word(self, file: RegisterFile, number: int = 0) -> Value:
        return self.trace.read(Registers(file, number))[0]

    def predicate(self) -> Value:
        it = self.statement
        if it.flag is None:
            return TRUE
        own = it.flag % 32 + it.first
        if it.group in ("anyv", "allv"):
            a, b = (self.word(FLAG, number) >> self.trace.immediate(own) for number in range(2))
            found = lanes_of(a | b if it.group == "anyv" else a & b)
        elif it.group:
            count = int(it.group[3:-1])
            start = const(own & -count, U32) if count >= self.size else LANE + own & -count
            bits = self.word(FLAG, it.flag // 32) >> start & (1 << count) - 1
            found = bits != 0 if it.group.startswith("any") else bits == (1 << count) - 1
        else:
            bits = self.word(FLAG, it.flag // 32) >> self.trace.immediate(own)
            found = lanes_of(bits) if self.size > 1 else bits & 1 != 0
        text = f"f{it.flag // 32}.{it.flag // 16 % 2}" + (f".{it.group}" if it.group else "[channel]")
        return ~spelled_as(text, found) if it.is_inverted else spelled_as(text, found)

    def guard(self, is_predicated: bool = True) -> None:
        it, enabled = self.statement, TRUE
        if not it.ignores_mask:
            enabled = spelled_as("enabled[channel]", lanes_of(self.word(ENABLED) >> self.trace.immediate(it.first)))
        self.trace.guard = enabled & self.predicate() if is_predicated else enabled

    def region(
        self, file: RegisterFile, offset: int, type: Type, items: tuple[int, ...], text: str = "", writes: bool = False
    ) -> Value:
        first, at = divmod(offset, REGISTER_BYTES)
        items = items if any(items) or writes else (0,)
        span = Registers(file, first, -(-(at + (max(items) + 1) * type.bits // 8) // REGISTER_BYTES))
        text = text or f"{file.name}{first}.{at * 8 // type.bits}:{type}"
        return _elements(text, self.trace, span, at, type, items, writes)

    def lanes(self, file: RegisterFile, offset: int, type: Type = U32, writes: bool = False) -> Value:
        """An item for each of the trace's lanes, with no gaps."""
        return self.region(file, offset, type, tuple(range(self.trace.width)), writes=writes)

    def _indirect(self, operand: Operand, writes: bool) -> Value:
        assert operand.pointer is not None
        (_, width, step), items = operand.region, operand.items(self.size)
        pointers, within = tuple[int, ...]([0]), const(0, U32)
        if operand.has_pointer_per_row:
            pointers, items = tuple(at // width for at in range(self.size)), (0,)
            within = (LANE & width - 1) * (step * operand.size) if self.size > 1 else within
        start = self.region(ADDRESS, 2 * operand.pointer, U16, pointers).to(U32) + within
        start = start + self.trace.immediate(operand.number) & 0xFFFF
        last = _LAST_BYTE - (max(items) + 1) * operand.size
        self.trace.trap("its address register points past the last register", start > last)
        items = items if any(items) or writes else (0,)
        found = self.trace.region(Registers(GRF, 0, GRF.count), minimum(start, last), type_of(operand), items, writes)
        return spelled_as(operand.text, found) if not writes else found

    def _constant(self, operand: Operand) -> Value:
        bits, type = self.trace.immediate(operand.number), type_of(operand)
        channel = LANE if self.size > 1 else const(0, U32)
        if operand.type in ("v", "uv"):  # eight words that line up with the result, so a wider one skips some
            channel *= max(self.result.size * self.result.region[0] // 2, 1)
            return bits.view(Type(type.kind, 32)).field((channel & 7).view(Type(type.kind, 32)) * 4, 4).to(type)
        if operand.type == "vf":
            byte = bits.field((channel & 3) * 8, 8)
            return (byte >> 7 << 31 | select(byte & 127 == 0, 0, ((byte & 127) << 19) + (124 << 23))).view(F32)
        if type.bits == 64:
            return join(bits, self.trace.immediate(operand.number >> 32)).view(type)
        return bits.to(Type("u", type.bits)).view(type)

    def raw(self, operand: Operand) -> Value:
        """In its own type, and before its modifiers."""
        type = type_of(operand)
        if not operand.file:
            return self._constant(operand)
        if operand.pointer is not None:
            return self._indirect(operand, writes=False)
        if operand.file in FILES:
            text = operand.text.lstrip("-~").removeprefix("(abs)")
            return self.region(FILES[operand.file], operand.offset, type, operand.items(self.size), text)
        if operand.file == "tm":
            self.inexact = True
            return (wave_property("clock") >> 8 * operand.offset).to(Type("u", type.bits)).view(type)
        register, shift = self._part_of_word(operand)
        return (self.trace.read(register)[0] >> shift).to(Type("u", type.bits)).view(type)

    def _part_of_word(self, operand: Operand) -> tuple[Registers, int]:
        end = (operand.sub + 1) * operand.size
        if operand.file not in _WORDS or any(operand.items(self.size)) or end > 4:
            raise UnsupportedError(f"{operand.text} has no meaning yet")
        return Registers(_WORDS[operand.file], operand.number), 8 * operand.sub * operand.size

    def integer(self, operand: Operand, type: Type, is_logic: bool = False) -> Value:
        if format_of(operand):
            raise UnsupportedError("it mixes integers and floats")
        value = self.raw(operand).to(type)
        if operand.absolute and type_of(operand).kind == "i":
            value = abs(value.view(Type("i", type.bits))).view(type)
        return (~value if is_logic else -value) if operand.negated else value

    def real(self, operand: Operand, flushes: bool = True) -> Value:
        """F64 for a double, else F32."""
        if not (format := format_of(operand)):
            raise UnsupportedError("it mixes integers and floats")
        value = floats.unpack(self.raw(operand).to(U32), HALF) if format == HALF else self.raw(operand)
        value = self.flushed(value, format) if flushes else value
        value = abs(value) if operand.absolute else value
        return -value if operand.negated else value

    @property
    def is_float(self) -> bool:
        return format_of(self.sources[0]) is not None

    @property
    def exact_type(self) -> Type:
        """One that holds the value of each integer source."""
        types = [type_of(it) for it in self.sources]
        if any(it.bits == 64 for it in types):
            return U64 if U64 in types and I64 not in types else I64
        is_changed = any((it.negated or it.absolute) and type_of(it).bits == 32 for it in self.sources)
        if is_changed or (U32 in types and any(it.kind == "i" for it in types)):
            return I64
        return U32 if U32 in types else I32

    @property
    def wrapping_type(self) -> Type:
        """One in which a sum or a product has all the bits that the result needs."""
        is_exact = self.result.saturates or format_of(self.result)
        if is_exact or self.result.size == 8:
            return U64 if self.exact_type == U64 else I64
        return I32

    def set_flag(self, condition: Value) -> None:
        flag = self.statement.result_flag
        assert flag is not None
        target = _word(f"f{flag // 32}.{flag // 16 % 2}[channel]", self.trace, Registers(FLAG, flag // 32))
        self.trace.write_to(
            target, _with_bits(target, condition, self.trace.immediate(flag % 32 + self.statement.first))
        )

    def put_raw(self, value: Value) -> None:
        operand, type = self.result, type_of(self.result)
        if operand.pointer is not None:
            self.trace.write_to(self._indirect(operand, writes=True), value)
        elif operand.file in FILES:
            text, items = operand.text.removeprefix("(sat)"), operand.items(self.size)
            self.trace.write_to(self.region(FILES[operand.file], operand.offset, type, items, text, True), value)
        elif operand.file not in ("null", "n", "tm"):  # these two tell the chip when to go on, which we decide
            register, shift = self._part_of_word(operand)
            mask, bits = (1 << type.bits) - 1 << shift, value.view(Type("u", type.bits)).to(U32) << shift
            self.trace.write(register, [self.trace.read(register)[0] & ~mask | bits if type.bits < 32 else bits])

    @property
    def accumulator_offset(self) -> int:
        """The implicit one lines up with the result."""
        return self.result.offset % REGISTER_BYTES

    def accumulator(self) -> Value:
        """Of integers, with its hidden bits."""
        if self.result.size != 4:
            return self.lanes(ACC, self.accumulator_offset, I16).to(I64)
        return join(*(self.lanes(file, self.accumulator_offset) for file in (ACC, ACC_HIGH))).view(I64)

    def put_accumulator(self, value: Value) -> None:
        files = zip((ACC, ACC_HIGH), halves(value.to(I64)), strict=True) if value.type.kind != "f" else [(ACC, value)]
        if value.type.kind != "f" and self.result.size < 4:
            files = [(ACC, value.to(U16))]
        for file, part in files:
            self.trace.write_to(self.lanes(file, self.accumulator_offset, part.type, writes=True), part)

    def _converted(self, value: Value, is_exact: bool) -> tuple[Value, Value]:
        """As the result's type has it: the number, and its bits."""
        type, format, saturates = type_of(self.result), format_of(self.result), self.result.saturates
        if format is None:
            if value.type.kind == "f":
                value = floats.to_integer(value, type, Rounding.ZERO)
            elif saturates:
                value = clamp(value, max(type.lowest, value.type.lowest), min(type.highest, value.type.highest))
            return value.to(type), value.to(type)
        if value.type.kind != "f":
            value = floats.from_integer(value, format, self.rounding)
        elif format == DOUBLE:
            value = value.to(F64)
        elif value.type == F64 or (format == HALF and not is_exact):
            value = self.flushed(floats.round_to(value, format, self.rounding), format)
        value = clamp(value, 0.0, 1.0) if saturates else value
        return value, floats.pack(value, HALF).to(U16) if format == HALF else value

    def put(
        self, value: Value, sets_flag: bool = True, writes_accumulator: bool = True, is_exact: bool = False
    ) -> None:
        number, bits = self._converted(value, is_exact)
        self.put_raw(bits)
        if (
            self.result.file == "acc"
            and self.result.size == 4
            and value.type.kind != "f"
            and not format_of(self.result)
        ):
            high = self.region(ACC_HIGH, self.result.offset, U32, self.result.items(self.size), writes=True)
            self.trace.write_to(high, halves(value.to(I64))[1])
        elif "AccWrEn" in self.statement.options and writes_accumulator:
            self.put_accumulator(number if number.type.kind == "f" else value)
        if self.statement.relation and sets_flag:
            self.set_flag(compare(self.statement.relation, number, 0))
