"""The emulator beside Numba's CUDA simulator: the same kernels on the same inputs, on one core."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import lanestep
from tests.support import compile_cuda

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
from numba import cuda, float32

TARGET_RATIO = 1000
ROUNDS, LAUNCHES_PER_ROUND = 3, 15


@cuda.jit
def vector_add(a: Any, b: Any, out: Any, n: int) -> None:
    i = cuda.grid(1)
    if i < n:
        out[i] = a[i] + b[i]


@cuda.jit
def sgemm(a: Any, b: Any, out: Any, n: int) -> None:
    tile_a = cuda.shared.array((16, 16), float32)
    tile_b = cuda.shared.array((16, 16), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    total = 0.0
    for start in range(0, n, 16):
        tile_a[y, x] = a[row, start + x]
        tile_b[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(16):
            total += tile_a[y, k] * tile_b[k, x]
        cuda.syncthreads()
    out[row, column] = total


@cuda.jit
def mandelbrot(real: Any, imaginary: Any, out: Any, n: int) -> None:
    i = cuda.grid(1)
    cx, cy = real[i], imaginary[i]
    x = y = float32(0)
    steps = 0
    while steps < n and x * x + y * y < 4:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        steps += 1
    out[i] = steps


class Case(NamedTuple):
    name: str
    grid: Any
    block: Any
    a: Any
    b: Any
    out_type: Any
    n: int


def cases() -> list[Case]:
    rng = np.random.default_rng(0)
    real, imaginary = np.meshgrid(np.linspace(-2, 0.7, 256, dtype="f4"), np.linspace(-1.3, 1.3, 128, dtype="f4"))
    return [
        Case("vector_add", 128, 256, *rng.random((2, 32768), "f4"), "f4", 32768),
        Case("sgemm", (4, 4), (16, 16), *rng.random((2, 64, 64), "f4"), "f4", 64),
        Case("mandelbrot", 256, 128, real.ravel(), imaginary.ravel(), "i4", 256),
    ]


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compare(module: lanestep.Module, case: Case) -> float:
    ours, theirs = np.zeros((2, *case.a.shape), case.out_type)

    def emulate() -> lanestep.LaunchResult:
        return module[case.name].launch(case.grid, case.block, [case.a, case.b, ours, np.int32(case.n)], threads=1)

    def simulate() -> None:
        globals()[case.name][case.grid, case.block](case.a, case.b, theirs, case.n)

    lane_instructions = emulate().counters["lane_instructions"]
    our_times, their_times = [], []
    for _ in range(ROUNDS):  # interleaved, since a machine's speed drifts
        our_times += [seconds(emulate) for _ in range(LAUNCHES_PER_ROUND)]
        their_times.append(seconds(simulate))
    # The compiler fuses multiplies and adds, which moves a few points at the edge of the Mandelbrot set.
    if np.isclose(ours, theirs, rtol=1e-4).mean() < 0.99:
        sys.exit(f"{case.name}: the two results differ")
    our_time, their_time = statistics.median(our_times), statistics.median(their_times)
    rate = lane_instructions / our_time / 1e6
    print(f"{case.name:12}{our_time * 1e3:10.2f} ms{their_time:10.2f} s{their_time / our_time:10,.0f}x{rate:12,.0f}")
    return their_time / our_time


def main() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    module = lanestep.load(compile_cuda(Path(__file__).with_name("kernels.cu").read_text()))
    print(f"{'kernel':12}{'lanestep':>13}{'Numba':>12}{'ratio':>11}  million lane-instructions/s")
    worst = min(compare(module, case) for case in cases())
    print(
        f"worst ratio {worst:,.0f}x: the target of {TARGET_RATIO:,}x is {'met' if worst >= TARGET_RATIO else 'MISSED'}"
    )


if __name__ == "__main__":
    main()
