"""Where each id's value is, for one kernel: in registers, or known beforehand."""

import struct
from collections.abc import Callable, Sequence

from lanestep.core.errors import ParseError, UnsupportedError, quoted
from lanestep.core.types import TYPES
from lanestep.engine.memory import LOCAL_WINDOW, SHARED_WINDOW
from lanestep.lanes.pseudocode import folder_for
from lanestep.lanes.trace import Registers, Space, Use
from lanestep.source.declarations import aligned
from lanestep.source.expressions import parse_number
from lanestep.targets.portable.cells import SCRATCH, Cell, constant
from lanestep.targets.portable.emitter import Emitter, Locate, pointed
from lanestep.targets.portable.flow import Flow
from lanestep.targets.portable.launching import MOST_PRIVATE, MOST_SHARED, table_address
from lanestep.targets.spirv.binary import Op
from lanestep.targets.spirv.declarations import Declarations
from lanestep.targets.spirv.grammar import opcodes
from lanestep.targets.spirv.shapes import Shape, read_shape

NO_IMAGES = "images and samplers have no meaning yet"
_SPACES = {"Workgroup": Space.SHARED, "Generic": Space.GENERIC} | dict.fromkeys(
    ("Function", "Private", "Input"), Space.LOCAL
)
# For each kind of variable: where those start, and how many bytes they may have.
_AREAS = {
    "Workgroup": (SHARED_WINDOW, MOST_SHARED),
    "Function": (LOCAL_WINDOW, MOST_PRIVATE),
    "UniformConstant": (table_address(0), 1 << 28),
    "CrossWorkgroup": (table_address(1), 1 << 28),
}
DATA = ("UniformConstant", "CrossWorkgroup")


def spec_bits(text: str, shape: Shape) -> int:
    """A value that the user has given to a specialisation constant."""
    digits = {"true": "1", "false": "0"}.get(text.lower(), text.removeprefix("-"))
    number = parse_number(digits) * (-1 if text.startswith("-") else 1)
    if shape.kind == "Float":
        return int.from_bytes(TYPES[f"f{shape.bits}"].store(float(number)).tobytes(), "little")
    low, high = (0, 2) if shape.kind == "Bool" else (-(1 << shape.bits - 1), 1 << shape.bits)
    if not isinstance(number, int) or not low <= number < high:
        raise ParseError(
            f"this specialisation constant takes a whole number from {low} to {high - 1}, not {quoted(text)}"
        )
    return number % (1 << shape.bits)


class Values:
    def __init__(self, declared: Declarations, wave_size: int, end: int, apply: Callable[["Values", Op], None]) -> None:
        """`apply` emits an instruction."""
        self.declared, self._apply, self.emitter = declared, apply, Emitter(wave_size)
        self.flow, self.checks_barriers = Flow(self.emitter, end), False
        self.known, self._shapes = dict[int, list[Cell]](), dict[int, Shape]()
        self.pointees: dict[int, Shape] = {}  # where the way to a pointer says more than its type
        self.promoted: dict[int, list[Cell]] = {}  # pointers to what lives in registers
        self.buffers: dict[int, int] = {}  # for a variable, the offset of its parameter
        self.used = dict.fromkeys(_AREAS, 0)

    def shape(self, type: int) -> Shape:
        if type not in self._shapes:
            self._shapes[type] = read_shape(self.declared.ops[type], self.declared, self.shape, self.number)
        return self._shapes[type]

    def shape_of(self, id: int) -> Shape:
        return self.shape(self.declared.ops[id].type)

    def pointee(self, id: int) -> Shape:
        return self.pointees.get(id) or self.shape(self.shape_of(id).pointee)

    def fresh(self, shape: Shape) -> list[Cell]:
        return self.emitter.fresh([it.bits for _, it in shape.scalars])

    def scratch(self, *widths: int) -> list[Cell]:
        return self.emitter.fresh(widths, SCRATCH)

    def scratch_for(self, shape: Shape) -> list[Cell]:
        return self.scratch(*(it.bits for _, it in shape.scalars))

    def __getitem__(self, id: int) -> list[Cell]:
        if id not in self.known:
            self.known[id] = self._cells(self.declared.ops[id])
        return self.known[id]

    def is_number(self, id: int) -> bool:
        return "Constant" in self.declared.ops[id].name

    def number(self, id: int) -> int:
        """Of an integer constant, with its sign."""
        bits, registers, number = self[id][0]
        if registers:
            raise UnsupportedError("an operand that should be a constant is none")
        return number - (number >> bits - 1 << bits)

    def _cells(self, op: Op) -> list[Cell]:
        shape, name = self.shape(op.type), op.name.replace("OpSpecConstant", "OpConstant")
        if op.result in self.declared.spec_values:
            return [constant(spec_bits(self.declared.spec_values[op.result], shape), shape.bits)]
        match name:
            case "OpConstantTrue" | "OpConstantFalse":
                return [constant(name == "OpConstantTrue", shape.bits)]
            case "OpConstant":
                return [constant(sum(it << 32 * at for at, it in enumerate(op.words)), shape.bits)]
            case "OpConstantNull":
                return [constant(0, it.bits) for _, it in shape.scalars]
            case "OpConstantComposite":
                return [cell for it in op.words for cell in self[it]]
            case "OpConstantOp":
                return self._folded(op._replace(name=opcodes()[op.words[0]].name, words=op.words[1:]))
            case "OpVariable":
                return [self.allocate(op.result)]
        return self.fresh(shape)

    def _folded(self, op: Op) -> list[Cell]:
        """It is emitted like any other, and then worked out."""
        for id in (it for at, it in enumerate(op.words) if opcodes()[self.declared.ops[op.result].words[0]].is_id(at)):
            self[id]
        real, self.emitter = self.emitter, Emitter(self.emitter.wave_size)
        try:
            cells = self.known[op.result] = self.fresh(self.shape(op.type))
            self._apply(self, op)
            folders = [(folder_for(it.trace), it.trace) for it in self.emitter.steps]
        finally:
            self.emitter = real
            del self.known[op.result]
        words = {fold(target).detail: fold(value) for fold, trace in folders for target, value in trace.writes}
        found = []
        for bits, registers, _ in cells:
            file, first, length = registers or Registers(SCRATCH, 0)
            parts = [words.get(Registers(file, first + at)) for at in range(length)]
            if any(it is not None and it.op not in ("const", "place") for it in parts):
                raise UnsupportedError(f"{op.name} has no meaning yet in a specialisation constant")
            numbers = [it.detail if it is not None and it.op == "const" else 0 for it in parts]  # else undefined
            found.append(constant(sum(it << 32 * at for at, it in enumerate(numbers)), bits))
        return found

    def allocate(self, id: int) -> Cell:
        """The address of new memory for what a pointer points to."""
        storage, shape = self.shape_of(id).storage, self.pointee(id)
        area = "Function" if self.space(id) == Space.LOCAL else storage
        if storage == "Image" or (shape.element or shape).kind in ("Image", "Sampler", "SampledImage"):
            raise UnsupportedError(NO_IMAGES)
        if area not in _AREAS:
            raise UnsupportedError(f"such a variable in {storage} has no meaning yet")
        (start, most), (alignment,) = _AREAS[area], self.declared.decorations[id].get("Alignment", [1])
        self.used[area] = aligned(self.used[area], max(alignment, shape.alignment, 4)) + shape.size
        if self.used[area] > most:
            raise UnsupportedError(f"the variables in {area} may have at most {most:,} bytes together")
        return constant(start + self.used[area] - shape.size, 64)

    def data(self) -> dict[str, bytearray]:
        """The module's variables, as they start. Asked first, it gives each kernel the same addresses."""
        variables = [it for it in self.declared.variables if self.shape(it.type).storage in DATA]
        variables = [it for it in variables if "Binding" not in self.declared.decorations[it.result]]
        variables = [it for it in variables if not self.declared.built_in(it.result)]
        offsets = [self[it.result][0].number - _AREAS[self.shape(it.type).storage][0] for it in variables]
        images = {it: bytearray(self.used[it]) for it in DATA}
        for op, start in zip(variables, offsets, strict=True):
            if op.words[1:] and self.declared.ops[op.words[1]].name != "OpConstantNull":
                for offset, cell in self.placed(self.pointee(op.result), self[op.words[1]]):
                    code = "<" + "BHIQ"[cell.bits.bit_length() - 4]
                    struct.pack_into(code, images[self.shape(op.type).storage], start + offset, cell.number)
        return images

    def space(self, pointer: int) -> Space:
        return _SPACES.get(self.shape_of(pointer).storage, Space.GLOBAL)

    def locate(self, pointer: int, use: Use = Use.PLAIN) -> Locate:
        return pointed(self.space(pointer), self[pointer][0], use)

    def placed(self, shape: Shape, cells: Sequence[Cell]) -> list[tuple[int, Cell]]:
        if self.declared.addressing == "Physical32" and any(it.kind == "Pointer" for _, it in shape.scalars):
            raise UnsupportedError("with Physical32, a pointer in memory has no meaning yet; use Physical64")
        return [(offset, cell) for (offset, _), cell in zip(shape.scalars, cells, strict=True)]

    def load(self, pointer: int, cells: Sequence[Cell], alignment: int = 0) -> None:
        if pointer in self.promoted:
            return self.emitter.copy(cells, self.promoted[pointer])
        self.emitter.load(self.locate(pointer), self.placed(self.pointee(pointer), cells), alignment)

    def store(self, pointer: int, cells: Sequence[Cell], alignment: int = 0) -> None:
        if pointer in self.promoted:
            return self.emitter.copy(self.promoted[pointer], cells)
        self.emitter.store(self.locate(pointer), self.placed(self.pointee(pointer), cells), alignment)
