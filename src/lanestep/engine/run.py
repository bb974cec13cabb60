"""Run a grid: hand out its blocks to host threads, and gather the result."""

import math
import threading
import time

from lanestep.core.errors import LaunchError
from lanestep.core.instruction import Evidence
from lanestep.core.launch import Launch, LaunchResult
from lanestep.engine.faults import explain
from lanestep.engine.layout import Status
from lanestep.engine.memory import Area
from lanestep.engine.program import Program
from lanestep.engine.worker import SLICE, BlockRunner

# A thread is worth starting for this many steps.
_STEPS_FOR_A_THREAD = 50_000


class _Grid:
    def __init__(self, program: Program, launch: Launch, areas: list[Area]) -> None:
        self.program, self.launch, self.areas = program, launch, areas
        self.runners: list[BlockRunner] = []
        self.helpers: list[threading.Thread] = []
        self.faults: list[tuple[BlockRunner, Status]] = []
        self.lock = threading.Lock()
        self.next_block = 0
        self.end_block = math.prod(launch.grid)  # lowered by a fault: earlier blocks go on, since theirs comes first

    def new_runner(self) -> BlockRunner:
        try:
            self.runners.append(BlockRunner(self.program, self.launch, self.areas, self.program.poisoned_registers))
        except MemoryError:
            raise LaunchError("there is not enough host memory for this kernel's stacks") from None
        return self.runners[-1]

    def take_blocks(self, steps_each: int) -> range:
        with self.lock:
            left = self.end_block - self.next_block
            # Chunks grow, so that hot code is found early. With helpers they shrink again, so that all end together.
            count = max(1, min(SLICE // steps_each, 8 * self.next_block, left // (2 * len(self.helpers) or 1)))
            blocks = range(self.next_block, min(self.next_block + count, self.end_block))
            self.next_block += len(blocks)
            return blocks

    def start_helpers(self, steps_each: int) -> None:
        left = self.end_block - self.next_block
        for _ in range(
            min(self.launch.threads - 1, left, left * steps_each // _STEPS_FOR_A_THREAD) - len(self.helpers)
        ):
            self.helpers.append(threading.Thread(target=self.work, args=(self.new_runner(),), daemon=True))
            self.helpers[-1].start()

    def work(self, runner: BlockRunner) -> None:
        while blocks := self.take_blocks(runner.state.steps or SLICE):
            runner.assign(blocks)
            status = Status.PAUSED
            while status == Status.PAUSED and runner.block < self.end_block:
                status = runner.advance()
                if runner is self.runners[0] and status in (Status.PAUSED, Status.DONE):
                    self.start_helpers(runner.state.steps)
                    if status == Status.PAUSED or self.next_block < self.end_block:
                        self.program.review(runner.counts()[:, 0])
            if status not in (Status.PAUSED, Status.DONE):
                with self.lock:
                    self.faults.append((runner, status))
                    self.end_block = min(self.end_block, runner.block)

    def run(self) -> None:
        try:
            self.work(self.new_runner())
            for helper in self.helpers:
                helper.join()
        finally:  # after Ctrl-C, no thread may go on writing to the caller's arrays
            self.end_block = -1
            for helper in self.helpers:
                if helper.is_alive():
                    helper.join()
        if self.faults:
            raise explain(*min(self.faults, key=lambda fault: (fault[1] == Status.STEP_LIMIT, fault[0].block)))


def run_grid(program: Program, launch: Launch, areas: list[Area]) -> LaunchResult:
    started = time.perf_counter()
    grid = _Grid(program, launch, areas)
    program.review(0 * program.executions)
    grid.run()
    counts = sum((runner.counts() for runner in grid.runners[1:]), grid.runners[0].counts().copy())
    counts[program.uncounted] = 0
    program.executions += counts[:, 0]
    ran = [program.steps[index] for index in counts[:, 1].nonzero()[0]]
    instructions, lanes = map(int, counts.sum(axis=0))
    return LaunchResult(
        "cpu",
        time.perf_counter() - started,
        {"instructions": instructions, "lane_instructions": lanes},
        max({step.evidence for step in ran}, key=lambda evidence: evidence.weakness, default=Evidence.HARDWARE),
        tuple(sorted({step.inexact for step in ran} - {""})),
    )
