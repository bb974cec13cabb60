"""Set up memory as the driver does, and run a kernel on the engine."""

import struct
from collections.abc import Callable, Sequence

import numpy as np

from lanestep.core.arguments import Arguments
from lanestep.core.errors import LaunchError, Location
from lanestep.core.launch import Launch, LaunchResult
from lanestep.core.types import Array
from lanestep.engine.layout import REGION_SHIFT
from lanestep.engine.memory import CONSTANT_WINDOW, LOCAL_WINDOW, SHARED_WINDOW, Area, buffer_address
from lanestep.engine.program import Program, Step, trap_step
from lanestep.engine.run import run_grid
from lanestep.lanes.trace import Space
from lanestep.source.declarations import aligned
from lanestep.targets.nvidia import machine
from lanestep.targets.nvidia.cubin.image import Image, KernelImage, Pointer, Variable
from lanestep.targets.nvidia.encoding.codec import SassInstruction
from lanestep.targets.nvidia.encoding.forms import WORD_BYTES
from lanestep.targets.nvidia.meanings import step_of

_ADDRESS = struct.Struct("<Q")


def _bank(number: int, data: Array) -> Area:
    address = CONSTANT_WINDOW + (number << REGION_SHIFT)
    return Area(f"constant bank {number}", Space.CONSTANT, address, data.nbytes, data.ctypes.data, writable=False)


class LoadedModule:
    """A module's data. As on a GPU, what a kernel writes to a global stays there for the next launch."""

    def __init__(self, image: Image) -> None:
        self.addresses = {variable.name: buffer_address(index) for index, variable in enumerate(image.globals)}
        self.buffer_count = len(image.globals)
        # Functions of the driver, such as vprintf, get an address that is no code, so that a call to one stops.
        self.externs = {pointer.symbol: buffer_address(-1) + 16 * slot for slot, pointer in enumerate(image.addresses)}
        try:
            self._globals = [self._filled(variable.size, [variable], placed=False) for variable in image.globals]
        except MemoryError:
            raise LaunchError("there is not enough host memory for this module's global variables") from None
        slots = Variable(
            "", 8 * len(image.addresses), pointers={8 * at: pointer for at, pointer in enumerate(image.addresses)}
        )
        constant_bytes = max((variable.offset + variable.size for variable in image.constants), default=0)
        self._banks = {
            machine.USER_BANK: self._filled(aligned(constant_bytes, 16), image.constants),
            machine.ADDRESS_BANK: self._filled(slots.size, [slots]),
        }
        self.areas = [_bank(number, data) for number, data in self._banks.items() if data.size]
        for variable, data in zip(image.globals, self._globals, strict=True):
            self.areas.append(
                Area(variable.name, Space.GLOBAL, self.addresses[variable.name], data.nbytes, data.ctypes.data)
            )

    def _resolve(self, pointer: Pointer) -> int:
        return ((self.addresses.get(pointer.symbol) or self.externs.get(pointer.symbol, 0)) + pointer.addend) % 2**64

    def _filled(self, size: int, variables: Sequence[Variable], placed: bool = True) -> Array:
        data = np.zeros(size, np.uint8)
        for variable in variables:
            start = variable.offset if placed else 0
            data[start : start + len(variable.data)] = np.frombuffer(variable.data, np.uint8)
            for offset, pointer in variable.pointers.items():
                _ADDRESS.pack_into(data.data, start + offset, self._resolve(pointer))
        return data


def link(
    code: Sequence[SassInstruction | None], describe: Callable[[int], tuple[str, Location | None]], module: LoadedModule
) -> Program:
    steps: list[Step] = [
        step_of(found)
        if found
        else trap_step(index * WORD_BYTES, "this word is no known instruction", unsupported=True)
        for index, found in enumerate(code)
    ]
    foreign = {address: name for name, address in module.externs.items() if name not in module.addresses}
    return Program(machine.MACHINE, steps, len(code) * WORD_BYTES, describe, foreign)


def _driver_bank(launch: Launch, parameters: bytes) -> Array:
    bank = bytearray(machine.PARAMETER_OFFSET) + parameters + bytes(-len(parameters) % 16)
    places = machine.DRIVER_CONSTANTS
    struct.pack_into("<6I", bank, places["ntid.x"], *launch.block, *launch.grid)
    struct.pack_into(
        "<QQII", bank, places["shared_window"], SHARED_WINDOW, LOCAL_WINDOW, machine.STACK_TOP, launch.shared
    )
    struct.pack_into("<I", bank, machine.RESERVED_SHARED_CONSTANT, machine.RESERVED_SHARED)
    return np.frombuffer(bank, np.uint8)


def emulate(
    program: Program, kernel: KernelImage, module: LoadedModule, launch: Launch, arguments: Arguments
) -> LaunchResult:
    addresses = [buffer_address(module.buffer_count + index) for index in range(len(arguments.buffers))]
    banks = {
        0: _driver_bank(launch, arguments.with_addresses(addresses)),
        machine.KERNEL_BANK: np.frombuffer(kernel.table, np.uint8),
    }
    shared = machine.RESERVED_SHARED + (aligned(kernel.shared, 16) + launch.shared if launch.shared else kernel.shared)
    areas = [*module.areas, *(_bank(number, data) for number, data in banks.items() if data.size)]
    areas.append(Area("the block's shared memory", Space.SHARED, SHARED_WINDOW, shared))
    if program.spaces & Space.LOCAL:
        stack = aligned(max(kernel.stack, machine.DRIVER_STACK), 16)
        areas.append(Area("the thread's stack", Space.LOCAL, LOCAL_WINDOW + machine.STACK_TOP - stack, stack))
    for buffer, address in zip(arguments.buffers, addresses, strict=True):
        areas.append(Area(f"buffer {buffer.name}", Space.GLOBAL, address, buffer.size, buffer.host, buffer.writable))
    return run_grid(program, launch, areas)
