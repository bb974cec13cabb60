"""A kernel's ids, for the debugger."""

from collections.abc import Mapping, Sequence

from lanestep.core.symbols import NamedRegisters, SharedArray, Symbols
from lanestep.engine.layout import REGION_SHIFT
from lanestep.lanes.trace import Space
from lanestep.targets.portable.cells import Cell
from lanestep.targets.portable.kernel import symbols_for
from lanestep.targets.spirv.binary import Op
from lanestep.targets.spirv.shapes import Shape
from lanestep.targets.spirv.text import Statement
from lanestep.targets.spirv.translation import Translation


def _named_registers(cells: Sequence[Cell], shape: Shape) -> NamedRegisters | None:
    """A structure of several types shows as words."""
    if not cells or not (first := cells[0].registers):
        return None
    if len({it.type for _, it in shape.scalars}) > 1:
        return NamedRegisters(first.file.name, first.first, 1, sum(it.registers.length for it in cells if it.registers))
    length, is_vector = None if shape.is_scalar else len(cells), shape.kind == "Vector" and shape.count <= 4
    return NamedRegisters(first.file.name, first.first, first.length, length, type=shape.type, is_vector=is_vector)


def _array(address: int, shape: Shape) -> SharedArray:
    type, sizes = shape.type, []
    while shape.element:
        sizes.append(shape.count + (shape.kind == "Vector" and shape.count == 3))
        shape = shape.element
    rest = shape.size // type.size
    return SharedArray(address % (1 << REGION_SHIFT), type, (*sizes, *[rest] * (rest != 1 or not sizes)))


def _labels(ops: Sequence[Op], spelled: Mapping[int, Statement], stops: set[int]) -> dict[str, int]:
    """A function or a block stands for its first instruction that does something. A bare number would be a line."""
    labels, waiting = {}, list[str]()
    for op in ops:
        if op.name in ("OpFunction", "OpLabel"):
            name = spelled[op.address].result
            waiting = [*waiting * (op.name == "OpLabel"), name, *[name[1:]] * (not name[1:].isdigit())]
        elif op.address in stops:
            labels.update(dict.fromkeys(waiting, op.address))
            waiting = []
    return labels


def symbols_of(translation: Translation, spelled: Mapping[int, Statement]) -> Symbols:
    """A variable's name stands for what it holds."""
    values, registers = translation.values, dict[str, NamedRegisters]()
    arrays = {Space.SHARED: dict[str, SharedArray](), Space.LOCAL: dict[str, SharedArray]()}
    heads = [op for it in values.declared.functions.values() for op in it.head]
    ops = sorted([*translation.variables, *heads, *translation.code])
    for op in ops:
        name, is_variable = spelled[op.address].result, op.name == "OpVariable"
        if not (cells := (is_variable and values.promoted.get(op.result)) or values.known.get(op.result)):
            continue
        if is_variable and op.result not in values.promoted:
            arrays.get(values.space(op.result), {})[name[1:]] = _array(cells[0].number, values.pointee(op.result))
        elif found := _named_registers(cells, values.pointee(op.result) if is_variable else values.shape(op.type)):
            registers[name] = found
    labels = _labels(ops, spelled, {it.address for it in values.emitter.steps if it.counted})
    return symbols_for(registers, labels, arrays[Space.SHARED], arrays[Space.LOCAL])
