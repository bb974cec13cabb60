"""The memory of one host thread, which runs one block at a time."""

import ctypes
import math
from functools import cached_property, lru_cache

import numpy as np

from lanestep.core.launch import Dimensions, Launch
from lanestep.core.types import Array
from lanestep.engine.layout import (
    CLOCK_BYTES,
    FENCE_CLOCK,
    HISTORY_BYTES,
    LANDING_BYTES,
    OP_BYTES,
    POISON,
    REGION_SHIFT,
    REGISTERS_OFFSET,
    Region,
    Status,
    Tally,
    Watch,
    Wave,
    Worker,
)
from lanestep.engine.memory import CODE_WINDOW, Area
from lanestep.engine.program import Program
from lanestep.lanes.trace import Space

# Steps between returns to Python: some milliseconds, which is how long Ctrl-C takes.
SLICE = 500_000
_SANITIZERS = {"shared": Watch.UNWRITTEN, "races": Watch.RACES, "barriers": Watch.BARRIERS}


def _aligned(size: int, byte: int = 0) -> Array:
    block = np.full(size + 64, byte, np.uint8)
    return block[-block.ctypes.data % 64 :][:size]


@lru_cache(maxsize=64)
def _wave_headers(block: Dimensions, wave_size: int, whole: bool) -> Array:
    """The part of each `Wave` that depends only on the block's shape."""
    x_size, y_size, _ = block
    rows = []
    for index, first in enumerate(range(0, math.prod(block), wave_size)):
        lanes = wave_size if whole else min(wave_size, math.prod(block) - first)
        wave = Wave(index=index, first_thread=first, all_lanes=(1 << lanes) - 1)
        threads = range(first, first + wave_size)
        for axis, (step, size) in enumerate(((1, x_size), (x_size, y_size), (x_size * y_size, 1 << 32))):
            wave.thread_index[axis][:wave_size] = [thread // step % size for thread in threads]
        rows.append(np.frombuffer(bytes(wave)[: Wave.ready.offset], np.uint8))
    return np.array(rows)


def _watch_of(program: Program, launch: Launch) -> int:
    asked = sum(_SANITIZERS.get(name, 0) for name in launch.sanitize)
    return asked + Watch.COUNTS * launch.profile + Watch.COPIES * program.has_copies


class BlockRunner:
    def __init__(self, program: Program, launch: Launch, areas: list[Area], registers: Array) -> None:
        """`registers` is what every wave's registers hold when its block starts."""
        self.program, self.launch, self.areas = program, launch, areas
        from lanestep.engine.jit import jit  # LLVM is slow to import

        self._run_blocks = jit().run_blocks
        self.ops = program.copy_of_ops()
        self._registers = registers
        wave_size = program.machine.wave_size
        self.state = Worker(
            resolve=jit().resolve,
            program=ctypes.addressof(self.ops),
            op_offsets=program.op_offsets.ctypes.data,
            code_base=CODE_WINDOW,
            code_bytes=program.end_address,
            code_shift=program.machine.instruction_alignment.bit_length() - 1,
            wave_bytes=REGISTERS_OFFSET + registers.nbytes,
            wave_count=math.ceil(launch.block_threads / wave_size),
            wave_size=wave_size,
            register_start=registers.ctypes.data,
            register_bytes=registers.nbytes,
            grid_x=launch.grid[0],
            grid_y=launch.grid[1],
            step_limit=launch.step_limit,
            plane_bytes=program.registers.size,
            foreign=program.foreign.ctypes.data,
            foreign_count=len(program.foreign),
            watch=_watch_of(program, launch),
        )
        self._map_memory()
        self._make_notes()
        self._make_waves()

    def _map_memory(self) -> None:
        self._regions = (Region * (max((area.slot for area in self.areas), default=0) + 1))()
        self._private = []
        watch = self.state.watch
        # A fence takes effect at the next access that is watched, which may be to a flag in global memory.
        watched = {
            Space.SHARED: watch & ~Watch.BARRIERS.value,
            Space.GLOBAL: watch & (Watch.COUNTS | Watch.RACES).value,
        }
        for area in self.areas:
            host, stride = (
                area.host,
                -(-area.size // 16) * 16 if area.space == Space.LOCAL and not area.is_for_block else 0,
            )
            if area.space in (Space.SHARED, Space.LOCAL):
                self._private.append(
                    _aligned(stride * self.state.wave_count * self.state.wave_size or area.size, POISON)
                )
                host = self._private[-1].ctypes.data
            if area.space == Space.SHARED:
                self.state.shared, self.state.shared_bytes = host, area.size
            self._regions[area.slot] = area.region(host, stride, bool(watched.get(area.space)))
        self.state.regions, self.state.region_count = ctypes.addressof(self._regions), len(self._regions)

    def _make_notes(self) -> None:
        """For `observer.py`."""
        state = self.state
        if not state.watch:
            return

        def allocated(size: int) -> int:
            self._private.append(np.zeros(size + 1, np.uint8))
            return int(self._private[-1].ctypes.data)

        self.tallies = np.zeros((len(self.ops), len(Tally._fields_)), np.int64)
        state.tallies = self.tallies.ctypes.data
        if state.watch & Watch.COPIES:
            state.landings = allocated(-(-state.shared_bytes // 4) * LANDING_BYTES)
        if state.watch & (Watch.UNWRITTEN | Watch.RACES):
            state.histories = allocated(state.shared_bytes * HISTORY_BYTES)
            state.clocks = allocated((FENCE_CLOCK + 1) * CLOCK_BYTES)

    def host_bytes(self, thread: int, address: int) -> memoryview:
        """From an address to the end of its area, as a thread of the block sees it; empty if it is in none."""
        region = self._regions[slot] if (slot := address >> REGION_SHIFT) < len(self._regions) else Region()
        size = region.high - address if region.low <= address < region.high else 0
        return memoryview((ctypes.c_char * size).from_address(region.bias + address + thread * region.stride))

    def _make_waves(self) -> None:
        state, headers = (
            self.state,
            _wave_headers(self.launch.block, self.state.wave_size, self.program.machine.whole_waves),
        )
        self._wave_memory = _aligned(state.wave_bytes * state.wave_count).reshape(state.wave_count, -1)
        self._wave_memory[:, : headers.shape[1]] = headers
        self._wave_memory.view(np.int64)[:, Wave.worker.offset // 8] = ctypes.addressof(state)
        state.waves = self._wave_memory.ctypes.data

    @cached_property
    def waves(self) -> list[Wave]:
        return [Wave.from_buffer(row.data) for row in self._wave_memory]

    @property
    def memories(self) -> list[Array]:
        """All the bytes that belong to the block that runs."""
        return [self._wave_memory.reshape(-1), *self._private]

    def registers_of(self, wave: int) -> Array:
        registers: Array = self._wave_memory[wave, REGISTERS_OFFSET:]
        return registers

    def assign(self, blocks: range) -> None:
        self.state.next_block, self.state.end_block = blocks.start, blocks.stop

    def advance(self) -> Status:
        """Run for one slice, without holding Python's lock."""
        self.state.budget = SLICE
        for index, handler in self.program.run_handlers.items():
            self.ops[index].handler = handler
        return Status(self._run_blocks(ctypes.addressof(self.state)))

    @property
    def block(self) -> int:
        return int(self.state.next_block) - 1

    def index_of(self, op: int) -> int:
        return int(op - self.state.program) // OP_BYTES

    def counts(self) -> Array:
        """For each instruction, how many waves reached it and how many lanes ran it."""
        return np.frombuffer(bytes(self.ops), np.int64).reshape(len(self.ops), -1)[:, 1:3]
