"""A program's instructions by address, line and label, and where a wave's lanes are among them."""

import os
import re
from collections.abc import Iterator
from functools import cached_property

from lanestep.core.errors import Location, ParseError, did_you_mean, quoted
from lanestep.core.symbols import Symbols
from lanestep.debugger.stops import Parked
from lanestep.engine.faults import lanes_in
from lanestep.engine.layout import OP_BYTES, Wave
from lanestep.engine.worker import BlockRunner
from lanestep.lanes.trace import CodeAddress, Flow

_WAITS = {Flow.REJOIN: "wait to rejoin", Flow.MEET: "wait for other lanes", Flow.BARRIER: "wait at the barrier"}
_LINE = re.compile(r"(?:(.+):)?(\d{1,9})")
_ADDRESS = re.compile(r"(?:\*?0x|\.L_)([0-9a-f]{1,12})|\*(\d{1,12})", re.IGNORECASE)


class Code:
    def __init__(self, runner: BlockRunner, symbols: Symbols) -> None:
        self.runner, self.program, self.symbols = runner, runner.program, symbols
        steps = self.program.steps[: self.program.end_index]
        self.indices = {step.address: index for index, step in reversed([*enumerate(steps)]) if step.counted}
        self.addresses = sorted(self.indices)

    def describe(self, address: int) -> tuple[str, Location | None]:
        return self.program.describe(address) if address in self.indices else ("(outside the code)", None)

    def address_of(self, op: int) -> int:
        """The step that gives a wave its registers counts as the instruction that it leads to."""
        step = self.program.steps[self.runner.index_of(op)]
        targets = [it.address for it in step.trace.operands if isinstance(it, CodeAddress)]
        return targets[0] if targets and step.address not in self.indices else step.address

    def is_instruction(self, op: int) -> bool:
        """Not the hardware's doing, nor a further step of one."""
        return self.program.steps[self.runner.index_of(op)].counted

    @cached_property
    def _line_starts(self) -> dict[tuple[str, int], list[int]]:
        starts: dict[tuple[str, int], list[int]] = {}
        before = None
        for address in self.addresses:
            where = self.describe(address)[1]
            line = (where.file, where.line) if where and where.line else None
            if line and line != before:
                starts.setdefault(line, []).append(address)
            before = line
        return starts

    def _at_line(self, file: str | None, number: int) -> list[int]:
        """Or at the next that has code."""
        main = next(iter(self._line_starts), ("", 0))[0]
        lines = [
            it
            for it in self._line_starts
            if it[1] >= number and (it[0] == main if file is None else file in (it[0], os.path.basename(it[0])))
        ]
        if not lines:
            hint = "" if self._line_starts else ": this kernel has no line table, so give an address, as in *0x40"
            raise ParseError(f"there is no code at line {number} or after it{hint}")
        return self._line_starts[min(lines, key=lambda it: it[1])]

    def resolve(self, place: str) -> list[int]:
        """A label, a line, FILE:LINE or an address."""
        place = place.strip()
        if place in self.symbols.labels:
            address = self.symbols.labels[place]
        elif match := _ADDRESS.fullmatch(place):
            address = int(match[1], 16) if match[1] else int(match[2])
        elif match := _LINE.fullmatch(place):
            return self._at_line(match[1], int(match[2]))
        else:
            hint = did_you_mean(place[:200], self.symbols.labels) or "; give a label, a line, or an address as in *0x40"
            raise ParseError(f"there is no label {quoted(place)}{hint}")
        if address not in self.indices:
            near = min(self.addresses, key=lambda it: abs(it - address))
            raise ParseError(f"there is no instruction at {address:#x}; the nearest is at {near:#x}")
        return [address]

    def parked(self, wave: Wave) -> Iterator[Parked]:
        places = [("will go on", it.op, it.lanes) for it in wave.ready[: wave.ready_count]]
        places += [(_WAITS[it.flow], it.op - OP_BYTES, it.lanes) for it in wave.waiting[: wave.waiting_count]]
        for state, op in dict.fromkeys(it[:2] for it in places):
            yield Parked(lanes_in(sum(it[2] for it in places if it[:2] == (state, op))), state, self.address_of(op))
        if wave.barrier:
            yield Parked(lanes_in(wave.active), _WAITS[Flow.BARRIER], self.address_of(wave.barrier_op))
        if ended := wave.all_lanes & ~wave.live:
            yield Parked(lanes_in(ended), "have ended")
