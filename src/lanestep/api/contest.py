"""Time two versions of a kernel against each other, on the same inputs."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanestep.api.running import Run
from lanestep.core.errors import LaunchError
from lanestep.core.module import Kernel

FEWEST_ROUNDS = 6  # for an interval of 95%
_WARM_UPS = 2


class Side(NamedTuple):
    kernel: Kernel
    grid: Any
    block: Any
    shared: int


class Contest(NamedTuple):
    seconds: tuple[float, float]  # medians
    speedup: float  # of the second
    interval: tuple[float, float]
    differences: Mapping[str, str]  # by array


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """It holds the true median at least 95 times in 100, whatever the distribution."""
    ordered, count, outside, tail = sorted(values), len(values), 0, 1
    while (tail := tail + math.comb(count, outside + 1)) * 40 <= 2**count:
        outside += 1
    return ordered[outside], ordered[-1 - outside]


def difference(first: Any, second: Any, tolerance: float) -> str:
    if first.tobytes() == second.tobytes():
        return ""
    if first.dtype.kind != "f":
        wrong = first != second
    else:
        wrong = ~np.isclose(first, second, tolerance, tolerance, equal_nan=True)
    if not wrong.any():
        return ""
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{wrong.sum():,} of {wrong.size:,} values differ; at {list(at)}, {first[at]} and {second[at]}"


def contest(
    plan: Run, sides: Sequence[Side], rounds: int, device: str, tolerance: float, check: bool = True
) -> Contest:
    """They take turns to go first, and each launch gets fresh copies of the plan's arrays."""
    if [it.size for it in sides[0].kernel.parameters] != [it.size for it in sides[1].kernel.parameters]:
        raise LaunchError("the two kernels have different parameters")
    times: tuple[list[float], list[float]] = ([], [])
    outputs: list[dict[str, Any]] = [{}, {}]
    for turn in range(_WARM_UPS + rounds):
        for index in (turn % 2, 1 - turn % 2):
            kernel, grid, block, shared = sides[index]
            outputs[index] = plan.values | {name: array.copy() for name, array in plan.arrays.items()}
            result = kernel.launch(grid, block, [*outputs[index].values()], shared=shared, device=device, check=check)
            times[index].extend([max(result.seconds, 1e-9)] * (turn >= _WARM_UPS))
    ratios = [first / second for first, second in zip(*times, strict=True)]
    found = {name: difference(outputs[0][name], outputs[1][name], tolerance) for name in plan.arrays}
    medians = (statistics.median(times[0]), statistics.median(times[1]))
    return Contest(
        medians, statistics.median(ratios), median_interval(ratios), {k: it for k, it in found.items() if it}
    )
