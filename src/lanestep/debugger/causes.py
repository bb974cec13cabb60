"""Find the instruction that wrote a value, by running the past again."""

from collections.abc import Iterator

from lanestep.core.errors import LaunchError
from lanestep.debugger.code import Code
from lanestep.debugger.places import MemoryPlace, Place, RegisterPlace
from lanestep.debugger.points import MAX_WATCHED_BYTES
from lanestep.debugger.scope import Scope
from lanestep.debugger.stops import Cause
from lanestep.engine.jit import jit
from lanestep.engine.timeline import Timeline, Triggers
from lanestep.lanes.trace import Registers, Trace
from lanestep.lanes.values import TRUE


def each_register(spans: list[Registers]) -> Iterator[Registers]:
    numbers = ((file, first + at) for file, first, length in spans for at in range(length))
    return (Registers(file, number) for file, number in dict.fromkeys(numbers))


def _writers(timeline: Timeline, registers: Registers) -> dict[int, int]:
    """For each step that writes any of them, a handler that tells the lanes in which it does."""
    wanted, program, handlers = {*each_register([registers])}, timeline.program, {}
    for index, step in enumerate(program.steps):
        if not wanted.isdisjoint(each_register(step.trace.written)):
            guard = Trace(guard=TRUE if step.trace.always else step.trace.guard)
            handlers[index] = jit().break_handler(guard, None, program.machine.wave_size)
    return handlers


def find_cause(timeline: Timeline, scope: Scope, code: Code, place: Place, lane: int) -> Cause | None:
    runner, now = timeline.runner, timeline.time
    if isinstance(place, MemoryPlace):
        if place.items.nbytes > MAX_WATCHED_BYTES:
            raise LaunchError("ask about one element, as in why out[3]")
        triggers = Triggers(watched=place.segments)
    else:
        lane = lane if place.lane is None else place.lane
        lanes = -1 if place.registers.file.uniform else 1 << lane
        triggers = Triggers(_writers(timeline, place.registers), (), (runner.block, place.wave, lanes))
    block = runner.block
    try:
        is_found = timeline.last_hit(triggers)
        if not is_found or (
            runner.block != block and isinstance(place, MemoryPlace) and scope.is_private(place.address)
        ):
            return None
        wave, constants = timeline.cursor.turn, runner.program.machine.always_true
        step, own = runner.program.steps[runner.index_of(runner.waves[wave].op)], None if triggers.watched else lane
        reads = [it for it in each_register(step.trace.reads) if it.file in scope.counts and it not in constants]
        typed = (scope.typed(it) for it in reads if not (scope.symbols.is_virtual and it.file.uniform))
        inputs = {name: RegisterPlace(runner, wave, span, type, own).read() for name, span, type in typed}
        text, where = code.describe(step.address) if step.address in code.indices else ("the launch", None)
        return Cause(timeline.time, runner.block, wave, own, step.address, text, where, inputs)
    finally:
        timeline.go_to(now)
