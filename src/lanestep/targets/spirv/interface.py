"""What a launch gives a kernel: its parameters, and the built-in variables."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from lanestep.core.arguments import POINTER_BYTES, Parameter
from lanestep.core.errors import UnsupportedError
from lanestep.core.launch import Dimensions
from lanestep.core.types import TYPES
from lanestep.lanes.functions import LANE, halves, minimum, quotient, thread_index, wave_property
from lanestep.lanes.values import U32, U64, Value, const
from lanestep.source.declarations import aligned
from lanestep.targets.portable.cells import Work
from lanestep.targets.portable.launching import block_index, block_threads, global_index, launch_fact, local_index
from lanestep.targets.spirv.binary import read_string
from lanestep.targets.spirv.declarations import EntryPoint
from lanestep.targets.spirv.grammar import enumerant
from lanestep.targets.spirv.shapes import Shape
from lanestep.targets.spirv.values import Values

_LOOSE_UNIFORMS = "gl_DefaultUniformBlock"  # where glslang gathers them
_MOST_PARTS = 4


class Input(NamedTuple):
    """A parameter of the entry point, or a variable, and where its value lies among the arguments."""

    id: int
    offset: int
    is_in_place: bool  # what it points to lies there


def is_by_value(values: Values, id: int) -> bool:
    attributes = values.declared.decorations[id].get("FuncParamAttr", ())
    return any(enumerant("FunctionParameterAttribute", it) == "ByVal" for it in attributes)


class Interface:
    def __init__(self, values: Values, entry: EntryPoint) -> None:
        self._values, self._declared, self._end = values, values.declared, 0
        self.parameters, self.inputs = list[Parameter](), list[Input]()
        if entry.model not in ("Kernel", "GLCompute"):
            raise UnsupportedError(f"{entry.name} is a {entry.model} shader; Kernel and GLCompute entry points run")
        self._add_kernel_parameters(entry)
        for id in self._resources() if entry.model == "GLCompute" else ():
            self._add_resource(id)
        self.block = self._required_block(entry)

    def _add(self, name: str, parameter: Parameter) -> None:
        name = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) or f"param{len(self.parameters)}"
        taken = {it.name for it in self.parameters}
        self.parameters.append(replace(parameter, name=name + f"_{len(taken)}" * (name in taken), compiled=True))

    def _place(self, id: int, size: int, is_in_place: bool) -> int:
        self._end = aligned(self._end, 16) + size
        self.inputs.append(Input(id, self._end - size, is_in_place))
        return self._end - size

    def _add_kernel_parameters(self, entry: EntryPoint) -> None:
        strings = (read_string(it.words) for it in self._declared.ops.values() if it.name == "OpString")
        prefix = f"kernel_arg_type.{entry.name}."
        spelled = next((it.removeprefix(prefix).split(",") for it in strings if it.startswith(prefix)), [])
        for at, op in enumerate(self._declared.functions[entry.function].head[1:]):
            shape, name = self._values.shape(op.type), self._declared.names.get(op.result, "")
            is_copy, is_pointer = is_by_value(self._values, op.result), shape.kind == "Pointer"
            item = self._values.pointee(op.result) if is_pointer else shape
            size = item.size if is_copy else shape.size
            type = item.type if (is_pointer and not is_copy) or item.kind in ("Int", "Float") else None
            if type and not type.is_float and "".join(spelled[at : at + 1]).startswith("u"):
                type = TYPES[f"u{8 * type.size}"]
            offset, is_local = self._place(op.result, size, is_copy), shape.storage == "Workgroup"
            self._add(name, Parameter(name, offset, size, type, is_pointer and not is_copy and not is_local, is_local))

    def _resources(self) -> list[int]:
        """By set and binding, and then what is passed by value."""

        def order(id: int) -> tuple[object, ...]:
            decorations = self._declared.decorations[id]
            return self._is_loose(id), decorations.get("DescriptorSet", (0,)), decorations.get("Binding", (0,))

        kinds = ("StorageBuffer", "Uniform", "PushConstant")
        found = [it.result for it in self._declared.variables if self._values.shape(it.type).storage in kinds]
        return sorted((it for it in found if self._values.pointee(it).kind == "Struct"), key=order)

    def _is_loose(self, id: int) -> bool:
        shape = self._values.shape_of(id)
        return shape.storage == "PushConstant" or self._declared.names.get(shape.pointee) == _LOOSE_UNIFORMS

    def _add_resource(self, id: int) -> None:
        shape, names, type = self._values.pointee(id), self._declared.names, self._values.shape_of(id).pointee
        if not self._is_loose(id):
            name = names.get(id) or (names.get((type, 0)) if len(shape.members) == 1 else "") or names.get(type, "")
            offset = self._values.buffers[id] = self._place(id, POINTER_BYTES, False)
            return self._add(name, Parameter(name, offset, POINTER_BYTES, shape.type, pointer=True))
        start = self._place(id, shape.size, True)
        for at, (offset, member) in enumerate(shape.members):
            for suffix, inner, part in _loose_parts(member):
                name = names.get((type, at), f"member{at}") + suffix
                own = part.type if part.kind in ("Int", "Float") else None
                self._add(name, Parameter(name, start + offset + inner, part.size, own, part.kind == "Pointer"))

    def _required_block(self, entry: EntryPoint) -> Dimensions | None:
        modes, values = self._declared.modes[entry.function], self._values
        sizes = [*map(values.number, modes.get("LocalSizeId", ()))] or [*modes.get("LocalSize", ())]
        for id in [it for it in self._declared.decorations if isinstance(it, int)]:
            if self._declared.built_in(id) == "WorkgroupSize" and values.is_number(id):
                sizes = [it.number for it in values[id]]
        return (sizes[0], sizes[1], sizes[2]) if sizes else None


def _loose_parts(member: Shape) -> Iterator[tuple[str, int, Shape]]:
    """A short vector is a parameter for each component."""
    if member.kind == "Vector" and member.count <= _MOST_PARTS:
        yield from ((f"_{axis}", *it) for axis, it in zip("xyzw", member.scalars, strict=False))
    else:
        yield "", 0, member


def _global_size(work: Work, axis: int) -> Value:
    return launch_fact(work, "grid", axis) * launch_fact(work, "block", axis)


def built_in(work: Work, name: str, axis: int, wave_size: int, is_kernel: bool) -> Value:
    lanes, bit = const(wave_size, U64), const(1, U64) << LANE
    masks = {"Eq": bit, "Ge": -bit, "Gt": -bit - bit, "Le": bit + bit - 1, "Lt": bit - 1}
    if (mask := masks.get(name.removeprefix("Subgroup").removesuffix("Mask"))) is not None:
        return [*halves(mask & (1 << wave_size) - 1), const(0, U32), const(0, U32)][axis]
    left = "SubgroupSize" if is_kernel else "SubgroupMaxSize"  # a kernel's last subgroup tells how short it is
    formulas: dict[str, Callable[[], Value]] = {
        "NumWorkgroups": lambda: launch_fact(work, "grid", axis),
        "WorkgroupSize EnqueuedWorkgroupSize": lambda: launch_fact(work, "block", axis),
        "WorkgroupId": lambda: block_index(axis),
        "LocalInvocationId": lambda: thread_index(axis),
        "GlobalInvocationId": lambda: global_index(work, axis) + launch_fact(work, "offset", axis),
        "LocalInvocationIndex": local_index,
        "WorkDim": lambda: launch_fact(work, "rank"),
        "GlobalSize": lambda: _global_size(work, axis),
        "GlobalOffset": lambda: launch_fact(work, "offset", axis),
        "GlobalLinearId": lambda: (
            (global_index(work, 2) * _global_size(work, 1) + global_index(work, 1)) * _global_size(work, 0)
            + global_index(work, 0)
        ),
        left: lambda: minimum(block_threads(work) - wave_property("first_thread"), lanes),
        "SubgroupMaxSize" if is_kernel else "SubgroupSize": lambda: lanes,
        "NumSubgroups NumEnqueuedSubgroups": lambda: quotient(block_threads(work) + (wave_size - 1), lanes),
        "SubgroupId": lambda: wave_property("index"),
        "SubgroupLocalInvocationId": lambda: LANE,
    }
    for formula in (it for names, it in formulas.items() if name in names.split()):
        return formula()
    raise UnsupportedError(f"the built-in variable {name} has no meaning yet")
