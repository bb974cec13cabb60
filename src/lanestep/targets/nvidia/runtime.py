"""The functions that the driver lends to kernels: printf, assert, malloc and free."""

import bisect
import threading
from functools import cached_property

import numpy as np

from lanestep.core.errors import KernelFault, UnsupportedError
from lanestep.core.printf import formatted
from lanestep.core.types import Array
from lanestep.engine.memory import CODE_WINDOW
from lanestep.engine.program import Step
from lanestep.engine.services import Call
from lanestep.lanes.functions import join
from lanestep.lanes.trace import Registers, Trace
from lanestep.targets.nvidia.encoding.forms import WORD_BYTES
from lanestep.targets.nvidia.machine import R

HEAP_BYTES = 8 << 20  # the driver's default
_HEAP_ALIGNMENT = 16
_RETURN_ADDRESS, _ARGUMENTS = Registers(R, 20, 2), Registers(R, 4, 8)
_OUTSIDE = -WORD_BYTES


def _pair(call: Call, index: int) -> int:
    return call.number(Registers(R, 4 + 2 * index, 2))


def _printf(call: Call) -> None:
    """The arguments lie in memory, each aligned to its size."""
    place, taken = _pair(call, 1), 0

    def next_argument(size: int) -> bytes:
        nonlocal place, taken
        place, taken = place + -place % size + size, taken + 1
        return call.read(place - size, size)

    call.output = formatted(call.text(_pair(call, 0)), next_argument, call.text)
    call.set(Registers(R, 4), taken)


def _assert_failed(call: Call) -> None:
    message, file, function = (call.text(_pair(call, index)) for index in (0, 1, 3))
    raise KernelFault(f"{file}:{call.number(Registers(R, 8))}: {function}: the assertion '{message}' failed")


class Heap:
    """First fit. It lasts from one launch to the next."""

    def __init__(self, address: int) -> None:
        self.address, self._lock = address, threading.Lock()
        self.blocks: list[tuple[int, int]] = []  # start and end, in order

    @cached_property
    def data(self) -> Array:
        return np.zeros(HEAP_BYTES, np.uint8)

    def allocate(self, call: Call) -> None:
        size = max(-(-_pair(call, 0) // _HEAP_ALIGNMENT), 1) * _HEAP_ALIGNMENT
        with self._lock:
            start = self.blocks[-1][1] if self.blocks else 0
            if start + size > HEAP_BYTES:
                gaps = zip([(0, 0), *self.blocks], self.blocks, strict=False)
                start = next((before[1] for before, after in gaps if after[0] - before[1] >= size), -1)
            if start >= 0:
                bisect.insort(self.blocks, (start, start + size))
        call.set(Registers(R, 4, 2), self.address + start if start >= 0 else 0)

    def free(self, call: Call) -> None:
        if pointer := _pair(call, 0):
            with self._lock:
                index = bisect.bisect_left(self.blocks, (pointer - self.address, 0))
                if index == len(self.blocks) or self.blocks[index][0] != pointer - self.address:
                    raise KernelFault(f"it frees {pointer:#x}, which malloc has not given, or which is already free")
                del self.blocks[index]


def function_steps(name: str, heap: Heap) -> list[Step]:
    """Python carries out the first, and the second returns."""
    known = {"vprintf": _printf, "__assertfail": _assert_failed, "malloc": heap.allocate, "free": heap.free}

    def service(call: Call) -> None:
        call.site = call.number(_RETURN_ADDRESS) - CODE_WINDOW - WORD_BYTES
        if name not in known:
            raise UnsupportedError(f"it calls {name}, which the emulator does not have")
        known[name](call)

    stop, back = Trace(), Trace()
    stop.read(_ARGUMENTS)
    stop.trap(name)
    back.jump(join(*back.read(_RETURN_ADDRESS)))
    return [Step(_OUTSIDE, stop, counted=False, service=service), Step(_OUTSIDE, back, counted=False)]
