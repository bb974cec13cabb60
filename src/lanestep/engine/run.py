"""Run a grid: hand out its blocks to host threads, and gather the result."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanestep.core.errors import Error, LaunchError
from lanestep.core.launch import Launch, LaunchResult
from lanestep.engine.faults import explain
from lanestep.engine.layout import Status
from lanestep.engine.memory import Area
from lanestep.engine.program import Program
from lanestep.engine.results import result_of
from lanestep.engine.services import serve
from lanestep.engine.worker import SLICE, BlockRunner

# A thread is worth starting for this many steps.
_STEPS_FOR_A_THREAD = 50_000
MAX_OUTPUT = 1 << 24


class Stage(NamedTuple):
    """A launch that is ready to run."""

    program: Program
    areas: list[Area]
    addresses: Sequence[int]  # of the arguments' buffers
    owned: object  # what the areas point into
    finish: Callable[[], None] = lambda: None  # brings those buffers up to date
    lists: Sequence[list[Any]] = ()  # the state of the services


class _Grid:
    def __init__(self, program: Program, launch: Launch, areas: list[Area]) -> None:
        self.program, self.launch, self.areas = program, launch, areas
        self.runners: list[BlockRunner] = []
        self.helpers: list[threading.Thread] = []
        self.faults: list[tuple[bool, int, Error]] = []  # whether it is just the step limit, and the block
        self.output: list[tuple[int, str]] = []  # with the block
        self.output_length = self.finished = 0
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
            count = max(1, min(SLICE // steps_each, 8 * self.next_block, left // (8 * len(self.helpers) or 1)))
            blocks = range(self.next_block, min(self.next_block + count, self.end_block))
            self.next_block += len(blocks)
            return blocks

    def start_helpers(self, steps_each: int) -> None:
        left = 0 if self.program.needs_one_thread else self.end_block - self.next_block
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
                if status == Status.TRAP:
                    status = self.serve(runner)
                if runner is self.runners[0] and self.launch.progress:
                    self.launch.progress(
                        self.finished + max(runner.block - blocks.start, 0), math.prod(self.launch.grid)
                    )
                if runner is self.runners[0] and status in (Status.PAUSED, Status.DONE):
                    self.start_helpers(runner.state.steps)
                    if status == Status.PAUSED or self.next_block < self.end_block:
                        self.program.review(runner.counts())
            if status not in (Status.PAUSED, Status.DONE):
                self.fail(runner, explain(runner, status), status == Status.STEP_LIMIT)
            with self.lock:
                self.finished += len(blocks)

    def fail(self, runner: BlockRunner, error: Error, is_step_limit: bool = False) -> None:
        with self.lock:
            self.faults.append((is_step_limit, runner.block, error))
            self.end_block = min(self.end_block, runner.block)

    def serve(self, runner: BlockRunner) -> Status:
        def print_(text: str) -> None:
            with self.lock:
                self.output_length += len(text)
                if self.output_length <= MAX_OUTPUT:
                    self.output.append((runner.block, text))

        try:
            return Status.PAUSED if serve(runner, print_) else Status.TRAP
        except Error as error:
            self.fail(runner, error)
            return Status.PAUSED

    def printed(self) -> str:
        """In the order of the blocks, and without those after a fault."""
        last = min((block for _, block, _ in self.faults), default=math.inf)
        text = "".join(text for block, text in sorted(self.output, key=lambda it: it[0]) if block <= last)
        return text + f"[output beyond {MAX_OUTPUT:,} characters is left out]\n" * (self.output_length > MAX_OUTPUT)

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
            error = min(self.faults, key=lambda fault: fault[:2])[2]
            error.output = self.printed()
            raise error


def run_grid(stage: Stage, launch: Launch) -> LaunchResult:
    started = time.perf_counter()
    program = stage.program.following_undefined if "registers" in launch.sanitize else stage.program
    grid = _Grid(program, launch, stage.areas)
    program.review(0 * program.counts)
    try:
        grid.run()
    finally:
        stage.finish()
    return result_of(grid.runners, time.perf_counter() - started, grid.printed())
