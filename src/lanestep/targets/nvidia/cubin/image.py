"""What a cubin holds, as far as running it and assembling it again need to know."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from lanestep.core.arguments import Parameter

MACHINE_CUDA = 190
ENTRY_FLAG = 0x10  # in a symbol's st_other: this function is a kernel
RELOCATION_64 = 2


class Attribute(IntEnum):
    """Records of the .nv.info sections."""

    MAX_THREADS = 0x05
    PARAMETER_BANK = 0x0A
    EXTERNS = 0x0F
    REQUIRED_THREADS = 0x10
    FRAME_SIZE = 0x11
    STACK_SIZE = 0x12
    PARAMETER = 0x17
    PARAMETER_BYTES = 0x19
    REGISTER_LIMIT = 0x1B
    EXIT_OFFSETS = 0x1C
    REGISTERS = 0x2F
    WORKAROUNDS = 0x36
    API_VERSION = 0x37
    CLUSTER_SHAPE = 0x3D
    LARGE_PARAMETER = 0x45
    BARRIERS = 0x4C
    SPARSE_MMA_MASK = 0x50
    ISA_VERSION = 0x5F


ACCELERATED = 0x09  # the record of .nv.compat that tells sm_90a from sm_90


class Pointer(NamedTuple):
    """Eight bytes that the loader sets to an address."""

    symbol: str
    addend: int = 0


@dataclass
class Variable:
    name: str
    size: int
    offset: int = 0  # in its bank, if it is a constant
    alignment: int = 16
    data: bytes = b""  # empty if all zeros
    pointers: dict[int, Pointer] = field(default_factory=dict)


@dataclass
class KernelImage:
    name: str
    parameters: tuple[Parameter, ...]
    code: bytes = b""
    registers: int = 0
    shared: int = 0  # static bytes, without the system's
    stack: int = 0
    barriers: int = 0
    max_threads: tuple[int, ...] = ()
    required_threads: tuple[int, ...] = ()
    table: bytes = b""  # its own constant bank: jump tables and literals
    exits: tuple[int, ...] = ()
    obstacle: str = ""  # why it can be neither emulated nor assembled again


@dataclass
class Image:
    arch: str
    kernels: list[KernelImage] = field(default_factory=list)
    constants: list[Variable] = field(default_factory=list)
    globals: list[Variable] = field(default_factory=list)
    addresses: list[Pointer] = field(default_factory=list)  # the bank through which code finds globals and externs
