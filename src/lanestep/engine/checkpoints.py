"""Copies of a run's state, in bounded memory. They share the pages that are equal, and thin out into the past."""

import bisect
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanestep.core.types import Array

PAGE = 1 << 18
MOST_BYTES, MOST_CHECKPOINTS = 256 << 20, 64  # beyond the one at the start
_SHORTEST_INTERVAL = 0.01  # seconds of running
_SHARE_OF_TIME = 0.15


class Checkpoint(NamedTuple):
    time: int
    block: int
    clocks: tuple[int, ...]  # of each wave
    pages: list[bytes]
    extra: Any


class Checkpoints:
    def __init__(self, memories: Sequence[Array]) -> None:
        self._pages = [memory[at : at + PAGE] for memory in memories for at in range(0, len(memory), PAGE)]
        self.saved: list[Checkpoint] = []
        self.interval = _SHORTEST_INTERVAL

    def before(self, moment: int) -> Checkpoint:
        """The last at that time or earlier."""
        return self.saved[bisect.bisect_right(self.saved, moment, key=lambda it: it.time) - 1]

    def save(self, moment: int, block: int, clocks: tuple[int, ...], extra: Any) -> None:
        if self.saved and self.before(moment).time == moment:
            return
        started, olds = time.perf_counter(), self.before(moment).pages if self.saved else [b""] * len(self._pages)
        pages = [old if old == (new := page.tobytes()) else new for old, page in zip(olds, self._pages, strict=True)]
        bisect.insort(self.saved, Checkpoint(moment, block, clocks, pages, extra), key=lambda it: it.time)
        while len(self.saved) > 1 and (len(self.saved) > MOST_CHECKPOINTS or self.size > MOST_BYTES):
            del self.saved[self._least_useful(moment)]
        self.interval = max(_SHORTEST_INTERVAL, (time.perf_counter() - started) / _SHARE_OF_TIME)

    def _least_useful(self, now: int) -> int:
        """The one whose loss leaves the smallest gap, for its distance from now."""
        times = [*(it.time for it in self.saved), 2 * self.saved[-1].time]
        return min(
            range(1, len(self.saved)), key=lambda at: (times[at + 1] - times[at - 1]) / (abs(now - times[at]) + 1)
        )

    @property
    def size(self) -> int:
        first = {*map(id, self.saved[0].pages)}
        return sum({id(page): len(page) for it in self.saved for page in it.pages if id(page) not in first}.values())

    def restore(self, checkpoint: Checkpoint) -> None:
        for page, data in zip(self._pages, checkpoint.pages, strict=True):
            page[:] = np.frombuffer(data, np.uint8)

    def forget_after(self, moment: int) -> None:
        self.saved = [it for it in self.saved if it.time <= moment]
