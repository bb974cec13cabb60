"""Vectors, matrices and structures."""

import math
from collections.abc import Sequence
from functools import partial, reduce

from lanestep.lanes.functions import join
from lanestep.lanes.values import U64, Type, Value, select
from lanestep.targets.portable.maths import Vector, cross, dot, packed, root, unpacked
from lanestep.targets.spirv.binary import Op
from lanestep.targets.spirv.meanings.rules import meaning, whole
from lanestep.targets.spirv.shapes import Shape
from lanestep.targets.spirv.values import Values

_UNDEFINED = 0xFFFFFFFF
_PACKINGS = {
    "Snorm4x8": (4, "s"),
    "Unorm4x8": (4, "u"),
    "Snorm2x16": (2, "s"),
    "Unorm2x16": (2, "u"),
    "Half2x16": (2, "h"),
}


def part_of(shape: Shape, indices: Sequence[int]) -> tuple[slice, Shape]:
    """Among its scalars."""
    start = 0
    for index in indices:
        if not 0 <= index < (shape.count or len(shape.members)):
            raise IndexError(index)
        _, first, shape = shape.part(index)
        start += first
    return slice(start, start + shape.length), shape


@meaning("CopyObject CopyLogical CompositeConstruct PtrCastToGeneric GenericCastToPtr")
def construct(values: Values, op: Op) -> None:
    if op.name == "OpCopyObject" and op.words[0] in values.pointees:
        values.pointees[op.result] = values.pointees[op.words[0]]
    values.emitter.copy(values[op.result], [cell for it in op.words for cell in values[it]])


@meaning("CompositeExtract")
def extract(values: Values, op: Op) -> None:
    values.emitter.copy(values[op.result], values[op.words[0]][part_of(values.shape_of(op.words[0]), op.words[1:])[0]])


@meaning("CompositeInsert")
def insert(values: Values, op: Op) -> None:
    cells = [*values[op.words[1]]]
    cells[part_of(values.shape(op.type), op.words[2:])[0]] = values[op.words[0]]
    values.emitter.copy(values[op.result], cells)


@meaning("VectorShuffle")
def shuffle(values: Values, op: Op) -> None:
    cells = values[op.words[0]] + values[op.words[1]]
    for cell, index in zip(values[op.result], op.words[2:], strict=True):
        if index != _UNDEFINED:
            values.emitter.copy([cell], [cells[index]])


@meaning("Bitcast GLSL: PackDouble2x32 UnpackDouble2x32")
def bitcast(values: Values, op: Op) -> None:
    results, sources = values[op.result], values[op.words[0]]
    if (wide := results[0].bits) == (narrow := sources[0].bits):
        return values.emitter.copy(results, sources)
    for at, cell in enumerate(results):
        with values.emitter.step() as work:
            if wide < narrow:
                work.put(cell, work.get(sources[at * wide // narrow]) >> work.immediate(at * wide % narrow))
                continue
            parts = work.get_all(sources[at * wide // narrow : (at + 1) * wide // narrow])
            shifted = (it.to(Type("u", wide)) << narrow * place for place, it in enumerate(parts))
            work.put(cell, join(*parts) if narrow == 32 else reduce(Value.__or__, shifted))


def _chosen(choices: Vector, index: Value) -> Value:
    """An index past the end gives an undefined value, and here zero."""
    found = choices[0].like(0)
    for at, choice in enumerate(choices):
        found = select(index.to(U64) == at, choice, found)
    return found


def _columns(matrix: Vector, rows: int) -> list[Vector]:
    return [matrix[at : at + rows] for at in range(0, len(matrix), rows)]


def _times_vector(matrix: Vector, vector: Vector) -> list[Value]:
    rows = len(matrix) // len(vector)
    return [dot(matrix[row::rows], vector) for row in range(rows)]


@meaning("MatrixTimesMatrix")
def product(values: Values, op: Op) -> None:
    left, right, count = values[op.words[0]], values[op.words[1]], values.shape(op.type).count
    for column in range(count):
        results, vector = (it[len(it) // count * column :][: len(it) // count] for it in (values[op.result], right))
        with values.emitter.step() as work:
            work.put_all(results, _times_vector(work.get_all(left, "f"), work.get_all(vector, "f")))


@meaning("Transpose")
def transpose(values: Values, op: Op) -> None:
    cells, rows = values[op.words[0]], values.shape(op.type).count
    values.emitter.copy(values[op.result], [cell for row in range(rows) for cell in cells[row::rows]])


def _cofactor(matrix: Vector, column: int, row: int) -> Value:
    size = math.isqrt(len(matrix))
    minor = _determinant([it for at, it in enumerate(matrix) if at // size != column and at % size != row])
    return -minor if (column + row) % 2 else minor


def _determinant(matrix: Vector) -> Value:
    size = math.isqrt(len(matrix))
    return dot([_cofactor(matrix, 0, row) for row in range(size)], matrix) if size > 1 else matrix[0]


def _inverse(matrix: Vector) -> list[Value]:
    size, determinant = math.isqrt(len(matrix)), _determinant(matrix)
    return [_cofactor(matrix, row, column) / determinant for column in range(size) for row in range(size)]


def _length(x: Vector) -> Value:
    return root(dot(x, x))


def _refracted(incident: Vector, normal: Vector, ratios: Vector) -> list[Value]:
    along, ratio = dot(normal, incident), ratios[0].to(normal[0].type)
    k = 1.0 - ratio * ratio * (1.0 - along * along)
    return [
        select(k < 0, 0.0, ratio * i - (ratio * along + root(k)) * n) for i, n in zip(incident, normal, strict=True)
    ]


def _select(a: Vector, b: Vector, c: Vector) -> list[Value]:
    """A vector goes by the highest bits."""
    return [select(z < 0 if len(c) > 1 else z != 0, y, x) for x, y, z in zip(a, b, c, strict=True)]


def _packed(count: int, kind: str, parts: Vector) -> list[Value]:
    return [packed(parts, count, kind)]


def _unpacked(count: int, kind: str, words: Vector) -> list[Value]:
    return [unpacked(words[0], at, count, kind) for at in range(count)]


whole("Any", "b", lambda x: [reduce(Value.__or__, x)])
whole("All", "b", lambda x: [reduce(Value.__and__, x)])
whole("VectorExtractDynamic", "uu", lambda x, index: [_chosen(x, index[0])])
whole("VectorInsertDynamic", "uuu", lambda x, new, n: [select(n[0] == at, new[0], it) for at, it in enumerate(x)])
whole("OpenCL: shuffle", "uu", lambda x, mask: [_chosen(x, it & len(x) - 1) for it in mask])
whole("OpenCL: shuffle2", "uuu", lambda x, y, mask: [_chosen(x + y, it & 2 * len(x) - 1) for it in mask])
whole("OpenCL: select", "uus", _select)
whole("Dot", "ff", lambda a, b: [dot(a, b)])
whole("MatrixTimesVector", "ff", _times_vector)
whole("VectorTimesMatrix", "ff", lambda x, matrix: [dot(x, it) for it in _columns(matrix, len(x))])
whole("OuterProduct", "ff", lambda a, b: [x * y for y in b for x in a])
whole("GLSL: Determinant", "f", lambda matrix: [_determinant(matrix)], inexact=True)
whole("GLSL: MatrixInverse", "f", _inverse, inexact=True)
whole("GLSL: Length OpenCL: length fast_length", "d", lambda x: [_length(x)], inexact=True)
whole("GLSL: Distance OpenCL: distance fast_distance", "dd", lambda a, b: [_length([*map(Value.__sub__, a, b)])], True)
whole("GLSL: Normalize", "d", lambda x: [it / _length(x) for it in x], inexact=True)
whole("OpenCL: normalize fast_normalize", "d", lambda x: [select(it == 0, it, it / _length(x)) for it in x], True)
whole("GLSL: Cross OpenCL: cross", "ff", lambda a, b: [*(cross(a, b, at) for at in range(3)), a[0].like(0.0)][: len(a)])
whole("GLSL: FaceForward", "fff", lambda n, i, reference: [select(dot(reference, i) < 0, it, -it) for it in n])
whole("GLSL: Reflect", "ff", lambda i, n: [x - 2.0 * dot(n, i) * y for x, y in zip(i, n, strict=True)])
whole("GLSL: Refract", "fff", _refracted, inexact=True)
for _name, _how in _PACKINGS.items():
    whole(f"GLSL: Pack{_name}", "f", partial(_packed, *_how))
    whole(f"GLSL: Unpack{_name}", "u", partial(_unpacked, *_how))
