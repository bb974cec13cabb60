"""What OpenGL does before a program's first instruction, and after its last."""

from collections.abc import Callable, Sequence

from lanestep.lanes.functions import clamp, library, minimum, thread_index
from lanestep.lanes.trace import Address, Space, Use
from lanestep.lanes.values import F32, U32, U64, Value, const
from lanestep.targets.arb import COMPUTE, VERTEX
from lanestep.targets.arb.arithmetic import ZERO_FLAG, literal_cells
from lanestep.targets.arb.bindings import Binding
from lanestep.targets.arb.interface import COLOR, COUNT, FOG, MVP, POSITION, ROWS
from lanestep.targets.arb.parser import FOGS
from lanestep.targets.arb.program import Literal, Type
from lanestep.targets.arb.state import State
from lanestep.targets.portable.cells import Cell, Work, constant
from lanestep.targets.portable.emitter import Locate, address_at, pointed
from lanestep.targets.portable.flow import Flow
from lanestep.targets.portable.launching import (
    ARGUMENTS,
    block_index,
    block_threads,
    fixed_number,
    global_index,
    launch_fact,
    local_index,
)
from lanestep.targets.portable.maths import dot

_INVOCATION: dict[str, Callable[[Work, int], Value]] = {
    "localid": lambda work, axis: thread_index(axis),
    "groupid": lambda work, axis: block_index(axis),
    "groupcount": lambda work, axis: launch_fact(work, "grid", axis),
    "groupsize": lambda work, axis: launch_fact(work, "block", axis),
    "globalid": global_index,
    "localindex": lambda work, axis: local_index(),
}


def _in_a_row(cells: Sequence[Cell]) -> list[tuple[int, Cell]]:
    return [(4 * at, it) for at, it in enumerate(cells)]


def _own_row(state: State, place: int, size: int, is_pointer: bool = False) -> Locate:
    """This vertex's or fragment's, in the array at `place`, or in the one that a pointer there points to."""

    def locate(work: Work, distance: int) -> Address:
        start = fixed_number(work, place) if is_pointer else work.get(constant(place, 64))
        return address_at(Space.GLOBAL, start + work.get(state.item).to(U64) * size, Use.UNCOUNTED)

    return locate


def _take_item(state: State, flow: Flow) -> None:
    """Threads beyond the last item do nothing."""
    with state.emitter.step() as work:
        x, y, z = map(block_index, range(3))
        block = (z * launch_fact(work, "grid", 1) + y) * launch_fact(work, "grid") + x
        work.put(state.item, minimum(block * block_threads(work) + local_index().to(U64), U32.highest))
    count = state.interface.table(COUNT)
    flow.send("start", condition=lambda work: work.get(state.item).to(U64) < fixed_number(work, count))
    flow.enter("start")


def begin(state: State, flow: Flow) -> None:
    emitter, interface, program = state.emitter, state.interface, state.program
    flow.start()
    if program.language != COMPUTE:
        _take_item(state, flow)
    for cells in state.codes:
        emitter.copy(cells, [constant(ZERO_FLAG)] * 4)
    for binding in (it for it in program.bindings if it.root == "invocation"):
        for axis, cell in enumerate(state[binding]):
            with emitter.step() as work:
                work.put(cell, _INVOCATION[binding.name](work, axis) if axis < 3 else const(0, U32))
    for name in interface.inputs:
        cells = state[Binding("vertex" if program.language == VERTEX else "fragment", name)]
        emitter.load(_own_row(state, interface.table(name), 16), _in_a_row(cells))
    sources = (it for statement in program.statements for it in statement.sources if not it.pointer)
    used = {*MVP, *FOG, *(it.variable.items[it.offset] for it in sources if it.variable.kind == "PARAM")}
    for binding, at in interface.rows.items():
        if binding in used:
            place = constant(interface.table(ROWS) + 16 * at, 64)
            emitter.load(pointed(Space.GLOBAL, place, Use.UNCOUNTED), _in_a_row(state[binding]))
    for name in interface.results:
        emitter.copy(state[Binding("result", name)], literal_cells(Literal((0, 0, 0, 1)), Type("f")))


def _apply_fog(state: State, option: str) -> None:
    with state.emitter.step(inexact=True) as work:
        coordinate, (density, _, end, scale), fog, color = (work.get_all(state[it], "f") for it in (*FOG, COLOR))
        depth, color = density * coordinate[0], [clamp(it, 0.0, 1.0) for it in color]
        fading = library("exp", -(depth * depth if option.endswith("2") else depth)).to(F32)
        share = clamp((end - coordinate[0]) * scale if option.endswith("linear") else fading, 0.0, 1.0)
        work.put_all(state[COLOR], [*(color[at] * share + fog[at] * (1.0 - share) for at in range(3)), color[3]])


def end(state: State) -> None:
    for option in {*FOGS} & {*state.program.options}:
        _apply_fog(state, option)
    if "ARB_position_invariant" in state.program.options:
        with state.emitter.step() as work:
            position, *rows = (work.get_all(state[it], "f") for it in (POSITION, *MVP))
            work.put_all(state[Binding("result", "result_position")], [dot(row, position) for row in rows])
    for name in state.interface.results:
        cells, place = state[Binding("result", name)], ARGUMENTS + state.interface.parameters[name].offset
        cells = cells[2:3] if name == "result_depth" else cells
        state.emitter.store(_own_row(state, place, 4 * len(cells), is_pointer=True), _in_a_row(cells))
