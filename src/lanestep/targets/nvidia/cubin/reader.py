"""Read a cubin."""

import io
import struct
from collections.abc import Iterator
from typing import Any

from elftools.elf.elffile import ELFFile

from lanestep.core.arguments import Parameter
from lanestep.core.elf import damage_reported
from lanestep.core.errors import DecodeError, UnsupportedError
from lanestep.targets.nvidia import machine
from lanestep.targets.nvidia.cubin.image import (
    ACCELERATED,
    ENTRY_FLAG,
    MACHINE_CUDA,
    Attribute,
    Image,
    KernelImage,
    Pointer,
    Variable,
)
from lanestep.targets.nvidia.encoding.forms import WORD_BYTES

MAX_GLOBAL_BYTES = 1 << 36
_HEADER = struct.Struct("<4sBBxB8xHH12xQQI2xHHHH")
_SYMBOL = struct.Struct("<IBBHQQ")
_OLD_ABI, _OLD_ACCELERATED_FLAG = 0x33, 0x800
_POINTER_RELOCATIONS = (2, 4)  # an address in its own space, and as a generic one
_OBJECT, _FUNCTION = 1, 2


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and the value of each record of an attribute section."""
    position = 0
    while position < len(data):
        kind, attribute, size = struct.unpack_from("<BBH", data, position)
        if kind == 4 and position + 4 + size > len(data):
            raise ValueError("an attribute runs past its section")
        yield attribute, data[position + 4 : position + 4 + size] if kind == 4 else data[position + 2 : position + 4]
        position += 4 + size * (kind == 4)


def _words(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // 4}I", data)


def _bounded(value: int, limit: int, what: str) -> int:
    if value > limit:
        raise ValueError(f"{what} is {value:,}, and the limit is {limit:,}")
    return value


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.sections = list(ELFFile(io.BytesIO(data)).iter_sections())
        self.named = {section.name: section for section in self.sections}
        # Unpacked here because pyelftools splits st_other into fields that are not NVIDIA's.
        names = self.contents(".strtab")
        self.symbols = [
            (names[start : names.index(0, start)].decode(), info & 15, other, section, value, size)
            for start, info, other, section, value, size in _SYMBOL.iter_unpack(self.contents(".symtab"))
        ]
        if not self.symbols:
            raise ValueError("it has no symbol table")
        self.function_attributes = {
            (attribute, _words(value)[0]): _words(value)[1]
            for attribute, value in _records(self.contents(".nv.info"))
            if attribute in (Attribute.REGISTERS, Attribute.STACK_SIZE, Attribute.FRAME_SIZE)
        }

    def size(self, name: str) -> int:
        return int(self.named[name]["sh_size"]) if name in self.named else 0

    def contents(self, name: str) -> bytes:
        start = self.named[name]["sh_offset"] if name in self.named else 0
        if self.size(name) and start + self.size(name) > len(self.data):
            raise ValueError(f"its section {name} runs past the end of the file")
        return self.data[start : start + self.size(name)]

    def pointers(self, name: str) -> dict[int, Pointer]:
        data, pointers = self.contents(name), {}
        rows = [*struct.iter_unpack("<QIIq", self.contents(".rela" + name))]
        rows += [
            (*row, struct.unpack_from("<q", data, row[0])[0])
            for row in struct.iter_unpack("<QII", self.contents(".rel" + name))
        ]
        for offset, kind, symbol, addend in rows:
            if kind not in _POINTER_RELOCATIONS:
                raise UnsupportedError(f"{name} has a relocation of type {kind}, which is not supported yet")
            pointers[_bounded(offset, len(data) - 8, "a relocation's offset")] = Pointer(
                self.symbols[symbol][0], addend
            )
        return pointers

    def variables(self, name: str, limit: int, filled: bool = True) -> list[Variable]:
        data, pointers = (self.contents(name), self.pointers(name)) if filled else (b"", {})
        end = _bounded(self.size(name), limit, f"the size of {name}")
        return sorted(
            (
                Variable(
                    symbol,
                    _bounded(size, end - start, f"the size of {symbol}"),
                    start,
                    min(max(self.named[name]["sh_addralign"], 1), start & -start or 1024),
                    data[start : start + size],
                    {at - start: pointer for at, pointer in pointers.items() if start <= at < start + size},
                )
                for symbol, kind, _, section, start, size in self.symbols
                if kind == _OBJECT and 0 < section < len(self.sections) and self.sections[section].name == name
            ),
            key=lambda variable: variable.offset,
        )

    def parameters(self, records: list[tuple[int, bytes]]) -> tuple[Parameter, ...]:
        found = {}
        for attribute, value in records:
            if attribute in (Attribute.PARAMETER, Attribute.LARGE_PARAMETER):
                _, ordinal, offset, packed = struct.unpack("<IHHI", value)
                size = packed >> 18 if attribute == Attribute.PARAMETER else packed & 0xFFFF
                _bounded(offset + size, machine.MAX_PARAMETER_BYTES, "the size of the parameters")
                found[ordinal] = Parameter(f"param{ordinal}", offset, size)
        return tuple(found[ordinal] for ordinal in range(len(found)))

    def kernel(self, index: int) -> KernelImage:
        name, _, _, section, *_ = self.symbols[index]
        text = self.sections[section]
        code, records = self.contents(text.name), list(_records(self.contents(f".nv.info.{name}")))
        if len(code) % WORD_BYTES or not code:
            raise ValueError(f"the code of {name} is no whole number of instructions")
        attributes = dict(records)
        stacks = [self.function_attributes.get((key, index), 0) for key in (Attribute.STACK_SIZE, Attribute.FRAME_SIZE)]
        kernel = KernelImage(name, self.parameters(records), code)
        kernel.registers = _bounded(
            self.function_attributes.get((Attribute.REGISTERS, index), text["sh_info"] >> 24), 255, "a register count"
        )
        kernel.stack = _bounded(
            max(size % 0xFFFFFFFF for size in stacks), machine.MAX_STACK, "a stack size"
        )  # all ones: unknown
        kernel.shared = _bounded(
            max(self.size(f".nv.shared.{name}") - machine.RESERVED_SHARED, 0), machine.MAX_SHARED, "shared memory"
        )
        kernel.barriers = (
            attributes[Attribute.BARRIERS][0] if Attribute.BARRIERS in attributes else text["sh_flags"] >> 20 & 31
        )
        kernel.max_threads = _words(attributes.get(Attribute.MAX_THREADS, b""))
        kernel.required_threads = _words(attributes.get(Attribute.REQUIRED_THREADS, b""))
        kernel.table = self.contents(f".nv.constant{machine.KERNEL_BANK}.{name}")[: machine.BANK_BYTES]
        if any(
            self.size(prefix + target)
            for prefix in (".rel", ".rela")
            for target in (text.name, f".nv.constant2.{name}")
        ):
            kernel.obstacle = "its code has relocations, as from nvcc -G or -rdc"
        elif any(size > 1 for size in _words(attributes.get(Attribute.CLUSTER_SHAPE, b""))):
            kernel.obstacle = "it runs in clusters of blocks"
        elif _words(attributes.get(Attribute.PARAMETER_BANK, b""))[1:] not in (
            (),
            (machine.PARAMETER_OFFSET | _parameter_bytes(attributes) << 16,),
        ):
            kernel.obstacle = "its parameters are not at their usual place"
        return kernel

    def image(self, arch: str) -> Image:
        entries = [
            index for index, row in enumerate(self.symbols) if row[1] == _FUNCTION and row[2] & ENTRY_FLAG and row[3]
        ]
        addresses = self.pointers(f".nv.constant{machine.ADDRESS_BANK}")
        return Image(
            arch,
            [self.kernel(index) for index in entries],
            self.variables(f".nv.constant{machine.USER_BANK}", machine.BANK_BYTES),
            self.variables(".nv.global.init", MAX_GLOBAL_BYTES) + self.variables(".nv.global", MAX_GLOBAL_BYTES, False),
            [addresses[offset] for offset in range(0, 8 * len(addresses), 8)],
        )


def _parameter_bytes(attributes: dict[int, bytes]) -> int:
    return int.from_bytes(attributes.get(Attribute.PARAMETER_BYTES, b""), "little")


def _header(data: bytes) -> Any:
    if len(data) < 64:
        raise DecodeError(f"the cubin is truncated: it has {len(data)} bytes, and its header alone needs 64")
    return _HEADER.unpack_from(data)


def base_architecture(data: bytes) -> str:
    """From the ELF header alone, so without the 'a' of sm_90a."""
    _, word_size, byte_order, abi, _, processor, _, _, flags, *_ = _header(data)
    if (word_size, byte_order, processor) != (2, 1, MACHINE_CUDA):
        raise UnsupportedError(
            "this ELF file is no cubin; from a host program, extract them with: cuobjdump -xelf all FILE"
        )
    return f"sm_{flags & 0xFF if abi == _OLD_ABI else flags >> 8 & 0xFF}"


def read_cubin(data: bytes) -> Image:
    _, _, _, abi, _, _, segments, sections, flags, segment_size, segment_count, section_size, section_count = _header(
        data
    )
    needed = max(sections + section_size * section_count, segments + segment_size * segment_count)
    if needed > len(data):
        raise DecodeError(f"the cubin is truncated: it has {len(data):,} bytes, and its header tells of {needed:,}")
    with damage_reported("cubin"):
        reader = _Reader(data)
        accelerated = dict(_records(reader.contents(".nv.compat"))).get(ACCELERATED, b"\0")[0]
        return reader.image(
            base_architecture(data) + "a" * bool(accelerated or (abi == _OLD_ABI and flags & _OLD_ACCELERATED_FLAG))
        )
