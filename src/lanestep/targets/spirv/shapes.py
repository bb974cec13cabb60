"""Types, and where their parts lie in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from lanestep.core.errors import UnsupportedError
from lanestep.core.types import TYPES, ScalarType
from lanestep.source.declarations import aligned
from lanestep.targets.spirv.binary import Op
from lanestep.targets.spirv.declarations import Declarations, Decorations
from lanestep.targets.spirv.grammar import enumerant

MOST_SCALARS = 1 << 18


@dataclass(frozen=True, eq=False)
class Shape:
    kind: str  # as in its opcode: Int, Vector, Pointer and so on
    size: int = 0
    alignment: int = 1
    is_signed: bool = False
    element: "Shape | None" = None
    count: int = 0
    stride: int = 0
    members: tuple[tuple[int, "Shape"], ...] = ()  # with their offsets
    storage: str = ""
    pointee: int = 0

    @property
    def bits(self) -> int:
        return 8 * self.size

    @property
    def is_scalar(self) -> bool:
        return self.kind not in ("Struct", "Void") and not self.element

    @cached_property
    def length(self) -> int:
        """In scalars."""
        if self.element:
            return self.count * self.element.length
        return self.is_scalar + sum(it.length for _, it in self.members)

    @cached_property
    def scalars(self) -> list[tuple[int, "Shape"]]:
        """With their offsets."""
        if self.length > MOST_SCALARS:
            raise UnsupportedError(f"a value may have at most {MOST_SCALARS:,} scalars")
        if self.is_scalar or not self.length:
            return [(0, self)] * self.length
        parts = self.members or [(at * self.stride, self.element) for at in range(self.count) if self.element]
        return [(start + offset, it) for start, part in parts for offset, it in part.scalars]

    def part(self, index: int) -> tuple[int, int, "Shape"]:
        """Its offset, the number of its first scalar, and its shape."""
        if self.element:
            return index * self.stride, index * self.element.length, self.element
        return self.members[index][0], sum(it.length for _, it in self.members[:index]), self.members[index][1]

    @property
    def type(self) -> ScalarType:
        """Of its last scalar."""
        if inner := self.element or (self.members[-1][1] if self.members else None):
            return inner.type
        return TYPES.get(f"{'f' if self.kind == 'Float' else 'ui'[self.is_signed]}{self.bits}", TYPES["u8"])


def _sequence(kind: str, element: Shape, count: int, stride: int = 0) -> Shape:
    stride = stride or aligned(element.size, element.alignment)
    return Shape(kind, stride * count, element.alignment, element=element, count=count, stride=stride)


def _with_matrix_layout(shape: Shape, decorations: Decorations) -> Shape:
    """A member says how its matrices lie, and their type does not."""
    if "MatrixStride" not in decorations or not shape.element:
        return shape
    if shape.kind != "Matrix":
        return replace(shape, element=_with_matrix_layout(shape.element, decorations))
    (stride,), column = decorations["MatrixStride"], shape.element
    if "RowMajor" in decorations:
        return replace(shape, element=replace(column, stride=stride), stride=column.stride, size=stride * column.count)
    return replace(shape, stride=stride, size=stride * shape.count)


def _structure(op: Op, declared: Declarations, shape_of: Callable[[int], Shape]) -> Shape:
    members, end, is_packed = [], 0, "CPacked" in declared.decorations[op.result]
    for at, type in enumerate(op.words):
        decorations = declared.decorations[op.result, at]
        member = _with_matrix_layout(shape_of(type), decorations)
        (offset,) = decorations.get("Offset", [end if is_packed else aligned(end, member.alignment)])
        members.append((offset, member))
        end = max(end, offset + member.size)
    alignment = 1 if is_packed else max((it.alignment for _, it in members), default=1)
    return Shape("Struct", aligned(end, alignment), alignment, members=tuple(members))


def read_shape(op: Op, declared: Declarations, shape_of: Callable[[int], Shape], number: Callable[[int], int]) -> Shape:
    """Without decorations, the layout is OpenCL C's."""
    kind, words = op.name.removeprefix("OpType"), op.words
    (stride,) = declared.decorations[op.result].get("ArrayStride", [0])
    match kind:
        case "Void" | "Bool":
            return Shape(kind, kind == "Bool")
        case "Int" | "Float":
            if words[0] not in (8, 16, 32, 64)[kind == "Float" :] or (kind == "Float" and words[1:]):
                raise UnsupportedError(f"such a type of {words[0]} bits has no meaning yet")
            # A kernel's integers have no sign, and read best with one.
            is_signed = kind == "Int" and (words[1] == 1 or declared.addressing in ("Physical32", "Physical64"))
            return Shape(kind, words[0] // 8, words[0] // 8, is_signed)
        case "Vector":
            size = shape_of(words[0]).size * (words[1] + (words[1] == 3))
            return replace(_sequence(kind, shape_of(words[0]), words[1]), size=size, alignment=size)
        case "Matrix":
            return _sequence(kind, shape_of(words[0]), words[1])
        case "Array" | "RuntimeArray":
            return _sequence(kind, shape_of(words[0]), number(words[1]) if kind == "Array" else 0, stride)
        case "Struct":
            return _structure(op, declared, shape_of)
        case "Pointer":
            return Shape(kind, 8, 8, stride=stride, storage=enumerant("StorageClass", words[0]), pointee=words[1])
    return Shape(kind, 8, 8)
