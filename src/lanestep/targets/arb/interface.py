"""What a launch gives a program: a parameter for each thing that it binds, and the tables that are made from those."""

import math
import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from lanestep.core.arguments import POINTER_BYTES, Parameter
from lanestep.core.errors import LaunchError, ParseError
from lanestep.core.types import TYPES, Array
from lanestep.targets.arb import COMPUTE, FRAGMENT
from lanestep.targets.arb.bindings import Binding
from lanestep.targets.arb.parser import FOGS
from lanestep.targets.arb.program import ArbProgram
from lanestep.targets.arb.textures import HEADER_BYTES, Sampler
from lanestep.targets.portable.kernel import short_block
from lanestep.targets.portable.launching import table_address

MVP = [Binding("state", "matrix_mvp", at, "plain") for at in range(4)]
POSITION, COLOR = Binding("vertex", "position"), Binding("result", "result_color")
FOG = [Binding("fragment", "fogcoord"), Binding("state", "state_fog_params"), Binding("state", "state_fog_color")]
COUNT, ROWS = "the count", "the parameters"
USUAL_SIDE, USUAL_BLOCK, _MOST_ITEMS = 256, 64, 1 << 26
_FILLER = np.array([0, 0, 0, 1], np.float32)
_USUAL_INPUTS = {"color": (1, 1, 1, 1), "normal": (0, 0, 1, 1)}
Given = Mapping[str, Array]  # without those that are empty


def _vectors(name: str, array: Array) -> Array:
    """Rows of four; shorter ones are filled up as OpenGL does."""
    rows = array.reshape(-1, array.shape[-1] if array.ndim > 1 or array.size <= 4 else math.gcd(array.size, 4))
    if rows.shape[1] > 4 or (array.ndim == 1 and array.size > 4 and rows.shape[1] < 4):
        raise LaunchError(f"{name} needs rows of up to 4 numbers, and has the shape {list(array.shape)}")
    return np.hstack([rows, np.tile(_FILLER[rows.shape[1] :], (len(rows), 1))]).astype(np.float32)


def _matrix(given: Given, name: str, form: str) -> Array:
    if name in given and given[name].size != 16:
        raise LaunchError(f"{name} needs 4 by 4 numbers, row by row, and has {given[name].size:,}")
    matrix = given[name].reshape(4, 4).astype(float) if name in given else np.eye(4)
    try:
        matrix = np.linalg.inv(matrix) if form.startswith("inv") else matrix
    except np.linalg.LinAlgError:
        raise LaunchError(f"the program needs the inverse of {name}, which has none") from None
    return matrix.T if form.endswith(("transpose", "trans")) else matrix


def _row(given: Given, binding: Binding) -> Array:
    if binding.form:
        return np.asarray(_matrix(given, binding.name, binding.form)[binding.row])
    if binding.name not in given and binding.root == "state":
        raise LaunchError(f"the program reads {binding.name}, so give it four numbers")
    rows = _vectors(binding.name, given[binding.name]) if binding.name in given else np.zeros((binding.row + 1, 4))
    if binding.row >= len(rows):
        raise LaunchError(f"the program binds {binding.name}[{binding.row}], and {binding.name} has {len(rows)} rows")
    return np.asarray(rows[binding.row])


def _texture(name: str, given: Given, target: str) -> Array:
    if name not in given:
        raise LaunchError(f"the program samples {name}, so give it an array of height by width by 4 floats")
    array = given[name][None] if target == "1D" and given[name].ndim < 3 else given[name]
    array = np.repeat(array[..., None], 3, 2) if array.ndim == 2 else array
    if array.ndim != 3 or array.shape[2] > 4:
        raise LaunchError(f"{name} needs the shape height, width and up to 4, and has {list(given[name].shape)}")
    header = struct.pack("<2I", array.shape[1], array.shape[0]).ljust(HEADER_BYTES, b"\0")
    return np.frombuffer(header + _vectors(name, array).tobytes(), np.uint8)


class Interface:
    def __init__(self, program: ArbProgram, samplers: Mapping[int, Sampler]) -> None:
        self.samplers = samplers
        self.program, bindings = program, [*program.bindings]
        bindings += [COLOR] * (program.language == FRAGMENT) + FOG * any(it in FOGS for it in program.options)
        if "ARB_position_invariant" in program.options:
            bindings += [POSITION, *MVP, Binding("result", "result_position")]
        bindings = [*dict.fromkeys(bindings)]
        self.inputs = sorted(it.name for it in bindings if it.root in ("vertex", "fragment"))
        self.results = sorted(it.name for it in bindings if it.root == "result")
        self.rows = {it: at for at, it in enumerate(it for it in bindings if it.root in ("program", "state"))}
        self.textures = {f"texture{it.texture[0]}": it.texture[1] for it in program.statements if it.texture}
        self.buffers: dict[Binding, str] = {}
        for variable in (it for it in program.variables.values() if it.kind in ("STORAGE", "CBUFFER")):
            self.buffers.setdefault(next(it for it in variable.items if isinstance(it, Binding)), variable.name)
        buffers = [self.buffers[it] for it in sorted(self.buffers, key=lambda it: (it.root != "storage", it.row))]
        inputs = [it for it in self.inputs if it != "position" or program.language != FRAGMENT]
        names = [*buffers, *inputs, *sorted(self.textures), *sorted({it.name for it in self.rows}), *self.results]
        self.parameters = {
            name: Parameter(name, POINTER_BYTES * at, POINTER_BYTES, self._type(name), True, compiled=name in buffers)
            for at, name in enumerate(names)
        }
        if len(self.parameters) < len(names):
            raise ParseError("a buffer may not be named like a parameter that the program binds")
        self._tables = [COUNT, ROWS, *self.inputs, *self.textures]

    def _type(self, name: str) -> Any:
        """A buffer's is that of its first access."""
        if name not in self.buffers.values():
            return TYPES["f32"]
        items = self.program.variables[name].items
        uses = (it.types[0] for it in self.program.statements if it.sources and it.sources[-1].variable.items == items)
        return next((TYPES[f"{it.kind.replace('s', 'i')}{it.bits}"] for it in uses), TYPES["u32"])

    def table(self, name: str) -> int:
        return table_address(self._tables.index(name))

    def _shape(self, given: Given) -> tuple[int, ...]:
        """Of the vertices or the fragments."""
        if self.program.language == FRAGMENT:
            pictures = (
                given[it].shape[:2]
                for it in (COLOR.name, *self.inputs, *self.textures)
                if it in given and given[it].ndim == 3
            )
            return next(pictures, (USUAL_SIDE, USUAL_SIDE))
        return (max((len(_vectors(it, given[it])) for it in (*self.inputs, *self.results) if it in given), default=1),)

    def _result_shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape if name == "result_depth" else (*shape, 4)

    def _input(self, name: str, given: Given, shape: tuple[int, ...]) -> Array:
        rows = _vectors(name, given[name]) if name in given else np.array([_USUAL_INPUTS.get(name, _FILLER)])
        if name not in given and len(shape) == 2 and name.startswith(("position", "texcoord")):
            y, x = np.indices(shape).reshape(2, -1) + 0.5
            if name == "position":
                y = shape[0] - y if "ARB_fragment_coord_origin_upper_left" in self.program.options else y
                x, y = (it - 0.5 * ("ARB_fragment_coord_pixel_center_integer" in self.program.options) for it in (x, y))
            rows = _vectors(
                name, np.stack((x, y, 0 * x + 0.5) if name == "position" else (x / shape[1], y / shape[0]), 1)
            )
        if len(rows) not in (1, count := math.prod(shape)):
            raise LaunchError(f"{name} needs one row or {count:,}, and has {len(rows):,}")
        return np.ascontiguousarray(np.broadcast_to(rows, (count, 4)), np.float32)

    def tables(self, by_offset: Mapping[int, Array], threads: int) -> dict[str, Array]:
        arrays = ((name, by_offset.get(it.offset)) for name, it in self.parameters.items())
        given = {name: it for name, it in arrays if it is not None and it.size}
        shape = self._shape(given)
        for name in self.results:
            wanted = self._result_shape(name, shape)
            if name not in given or given[name].size != math.prod(wanted) or (len(wanted) == 3 != given[name].ndim):
                raise LaunchError(f"{name} needs an array of floats with the shape {list(wanted)}")
        if (count := math.prod(shape)) > min(threads, _MOST_ITEMS):
            raise LaunchError(
                f"there are {count:,} items, and the launch has {threads:,} threads; the most is {_MOST_ITEMS:,}"
            )
        tables: dict[str, Array] = {
            COUNT: np.array([count], np.uint64),
            ROWS: np.array([_row(given, it) for it in self.rows], np.float32),
        }
        tables |= {it: self._input(it, given, shape) for it in self.inputs}
        return tables | {name: _texture(name, given, target) for name, target in self.textures.items()}

    def derived(self) -> dict[str, Callable[[Callable[[str], Any]], Any]]:
        """What a command line may leave out. An empty array stands for OpenGL's own default."""

        def shape(value_of: Callable[[str], Any], names: list[str]) -> tuple[int, ...]:
            arrays = ((it, np.asarray(value_of(it))) for it in names if it in self.parameters)
            return self._shape({name: it for name, it in arrays if it.size and it.ndim})

        def result(name: str, value_of: Callable[[str], Any]) -> Array:
            names = [*self.inputs, *self.textures, *[COLOR.name] * (name == "result_depth")]
            return np.zeros(self._result_shape(name, shape(value_of, names)), np.float32)

        optional = [*self.inputs, *(it.name for it in self.rows if it.form or it.root == "program")]
        found: dict[str, Any] = dict.fromkeys({*optional} & {*self.parameters}, lambda _: np.zeros(0, np.float32))
        if self.program.language == COMPUTE:
            return found | {"block": lambda _: short_block(self.program.block or (1, 1, 1))}
        found |= {it: partial(result, it) for it in self.results} | {"block": lambda _: USUAL_BLOCK}
        return found | {"grid": lambda it: -(-math.prod(shape(it, [*self.inputs, *self.results])) // USUAL_BLOCK)}
