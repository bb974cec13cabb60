"""Put into words why a block stopped."""

from lanestep.core.errors import Error, KernelFault, UnsupportedError
from lanestep.engine.layout import OP_BYTES, Status, Wave
from lanestep.engine.memory import explain_access
from lanestep.engine.worker import BlockRunner
from lanestep.lanes.trace import Flow

_MAX_LISTED = 4


def _spell_index(index: tuple[int, ...], sizes: tuple[int, ...]) -> str:
    return str(index[0]) if sizes[1:] == (1, 1) else str(index)


def _spell_ranges(numbers: list[int], noun: str) -> str:
    starts = [number for number in numbers if number - 1 not in numbers]
    ends = [number for number in numbers if number + 1 not in numbers]
    ranges = ", ".join(
        str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True)
    )
    return f"{noun}{'s' * (len(numbers) > 1)} {ranges}"


def _lanes(mask: int) -> list[int]:
    return [lane for lane in range(64) if mask >> lane & 1]


class _Report:
    def __init__(self, runner: BlockRunner) -> None:
        self.runner, self.program, self.state = runner, runner.program, runner.state
        self.wave_name = self.program.machine.wave_name
        self.wave = runner.waves[max(self.state.culprit, 0)]
        self.block = "block " + _spell_index(
            (self.wave.block_x, self.wave.block_y, self.wave.block_z), runner.launch.grid
        )

    def instruction(self, op: int) -> str:
        address = self.program.steps[self.runner.index_of(op)].address
        if address == self.program.end_address:
            return f"{address:#06x}"
        return f"'{self.program.describe(address)[0]}' at {address:#06x}"

    def error(self, op: int, message: str, kind: type[Error] = KernelFault) -> Error:
        index = min(self.runner.index_of(op), max(len(self.program.steps) - 2, 0))
        return kind(message, self.program.describe(self.program.steps[index].address)[1])

    def in_lane(self, lane: int, cause: str, kind: type[Error] = KernelFault) -> Error:
        wave = self.wave
        thread = _spell_index(tuple(axis[lane] for axis in wave.thread_index), self.runner.launch.block)
        who = f"{self.block}, {self.wave_name} {wave.index}, lane {lane} (thread {thread})"
        return self.error(wave.op, f"{self.instruction(wave.op)}, {who}: {cause}", kind)

    def stuck_lanes(self, wave: Wave) -> Error:
        groups = wave.waiting[: wave.waiting_count]
        waits = [
            f"{_spell_ranges(_lanes(group.lanes), 'lane')} at {self.instruction(group.op - OP_BYTES)}"
            for group in groups[:_MAX_LISTED]
        ]
        who = f"{self.block}, {self.wave_name} {wave.index}"
        return self.error(
            groups[0].op - OP_BYTES, f"deadlock in {who}: its lanes wait for each other, {'; '.join(waits)}"
        )

    def stuck_waves(self) -> Error:
        waiting: dict[int, list[int]] = {}
        for wave in self.runner.waves:
            if wave.live:
                waiting.setdefault(wave.barrier_op, []).append(wave.index)
        waits = []
        for op, indices in list(waiting.items())[:_MAX_LISTED]:
            barrier = self.state.barriers[self.runner.waves[indices[0]].barrier - 1]
            size = self.state.wave_size
            tally = f"{barrier.waves * size} of {barrier.expected or self.state.live_waves * size} threads have arrived"
            waits.append(f"{_spell_ranges(indices, self.wave_name)} at {self.instruction(op)} ({tally})")
        return self.error(
            next(iter(waiting)), f"deadlock in {self.block}: no barrier can open, with {'; '.join(waits)}"
        )


def explain(runner: BlockRunner, status: Status) -> Error:
    report = _Report(runner)
    state, wave = report.state, report.wave
    match status:
        case Status.BAD_ADDRESS:
            address = state.fault_address % 2**64
            return report.in_lane(
                state.fault_lane,
                explain_access(runner.areas, address, state.fault_size, state.fault_alignment, state.fault_access),
            )
        case Status.BAD_TARGET if name := runner.program.foreign.get(state.fault_address + state.code_base):
            return report.in_lane(
                state.fault_lane, f"it calls {name}, which the emulator does not have yet", UnsupportedError
            )
        case Status.BAD_TARGET:
            return report.in_lane(state.fault_lane, f"there is no instruction at {state.fault_address:#x}")
        case Status.TRAP:
            step = runner.program.steps[runner.index_of(wave.op)]
            kind = UnsupportedError if step.unsupported else KernelFault
            return report.in_lane(_lanes(state.lanes)[0], step.trace.trap_message, kind)
        case Status.SCATTERED:
            lanes = next(group.lanes for group in wave.waiting[: wave.waiting_count] if group.flow == Flow.MEET)
            cause = "lanes join one collective operation from different instructions, which is not supported yet"
            return report.in_lane(_lanes(lanes)[0], cause, UnsupportedError)
        case Status.DEADLOCK:
            return report.stuck_lanes(wave) if state.culprit >= 0 else report.stuck_waves()
    cause = (
        f"the block reached the step limit of {state.step_limit:,} instructions;"
        " if this is no endless loop, raise the limit with --step-limit (step_limit= in Python)"
    )
    return report.in_lane(_lanes(wave.active)[0], cause)
