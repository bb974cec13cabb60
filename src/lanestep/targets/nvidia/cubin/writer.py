"""Write a cubin from nothing, in the layout that nvcc 13 uses, less its debugging sections."""

import struct
from typing import NamedTuple

from lanestep.source.declarations import aligned
from lanestep.targets.nvidia import machine
from lanestep.targets.nvidia.cubin import elf
from lanestep.targets.nvidia.cubin.elf import ALLOC, EXECUTE, INFO_LINK, NOBITS, PROGBITS, WRITE, Section
from lanestep.targets.nvidia.cubin.image import (
    ACCELERATED,
    ENTRY_FLAG,
    MACHINE_CUDA,
    RELOCATION_64,
    Attribute,
    Image,
    KernelImage,
    Pointer,
    Variable,
)

_ABI, _ABI_VERSION, _TOOLKIT = 0x41, 8, 130
_INFO, _CALL_GRAPH, _COMPATIBILITY = 0x70000000, 0x70000001, 0x70000086
_LOCAL_OBJECT, _LOCAL_SECTION, _GLOBAL_FUNCTION, _WEAK, _WEAK_OBJECT = 0x01, 0x03, 0x12, 0x20, 0x21
_GENERIC_RELOCATION = 4
_RESERVED_SHARED = ".nv.shared.reserved.0"
_SMALL_PARAMETERS = 4096


class _Symbol(NamedTuple):
    name: str
    info: int
    section: str = ""
    value: int = 0
    size: int = 0
    other: int = 0


def _record(attribute: int, layout: str, *values: int) -> bytes:
    """A byte and a half word have short forms."""
    data = struct.pack("<" + layout, *values)
    if len(data) <= 2:
        return bytes([1 + len(data), attribute]) + data.ljust(2, b"\0")
    return struct.pack("<BBH", 4, attribute, len(data)) + data


def _list_record(attribute: Attribute, values: tuple[int, ...]) -> bytes:
    return _record(attribute, f"{len(values)}I", *values) if values else b""


def _note(kind: int, data: bytes) -> bytes:
    data += bytes(-len(data) % 4)
    return struct.pack("<III12s", 12, len(data), kind, b"NVIDIA Corp") + data


def _identity_sections(arch: str) -> list[Section]:
    """The driver refuses a cubin without the notes, and nvdisasm one without .nv.compat."""
    strings = elf.Strings()
    tool = [strings.add(text) for text in ("lanestep", "lanestep assembler", "SASS source", f"-arch {arch} -m 64 ")]
    compatibility = [
        (ACCELERATED, "B", int(arch.endswith("a"))),
        (2, "B", 1),
        (5, "B", 5),
        (7, "H", 0x101),
        (3, "B", 0),
        (6, "B", 1),
        (11, "Q", 0),
    ]
    target = struct.pack("<HHI", 2, int(arch[3:].rstrip("a")), _TOOLKIT)
    return [
        Section(".note.nv.tkinfo", elf.NOTE, _note(2000, struct.pack("<6I", 2, 0, *tool) + strings.data), 0x2000000),
        Section(
            ".note.nv.cuinfo", elf.NOTE, _note(1000, target), 0x1000000 | INFO_LINK, ".note.nv.tkinfo", ".nv.compat"
        ),
        Section(".nv.compat", _COMPATIBILITY, b"".join(_record(*row) for row in compatibility)),
    ]


def _parameter_bytes(kernel: KernelImage) -> int:
    return max((parameter.offset + parameter.size for parameter in kernel.parameters), default=0)


def _kernel_attributes(kernel: KernelImage, bank_symbol: int, externs: tuple[int, ...]) -> bytes:
    size = _parameter_bytes(kernel)
    records = [_record(Attribute.API_VERSION, "I", _TOOLKIT)]
    for ordinal, parameter in reversed(list(enumerate(kernel.parameters))):
        small = (Attribute.PARAMETER, parameter.size << 18 | 0x1F000)
        attribute, packed = small if size <= _SMALL_PARAMETERS else (Attribute.LARGE_PARAMETER, parameter.size)
        records.append(_record(attribute, "IHHI", 0, ordinal, parameter.offset, packed))
    records += [_record(Attribute.SPARSE_MMA_MASK, "H", 0), _record(Attribute.REGISTER_LIMIT, "H", 255)]
    records += [_record(Attribute.BARRIERS, "B", kernel.barriers)] * bool(kernel.barriers)
    records.append(_record(Attribute.ISA_VERSION, "H", 0x101))
    records += [_list_record(Attribute.EXTERNS, externs), _list_record(Attribute.EXIT_OFFSETS, kernel.exits)]
    records += [_list_record(Attribute.MAX_THREADS, kernel.max_threads)]
    records += [_list_record(Attribute.REQUIRED_THREADS, kernel.required_threads)]
    if size:
        records.append(_record(Attribute.PARAMETER_BYTES, "H", size))
        records.append(_record(Attribute.PARAMETER_BANK, "IHH", bank_symbol, machine.PARAMETER_OFFSET, size))
    return b"".join([*records, _record(Attribute.WORKAROUNDS, "I", 8)])


class _Writer:
    def __init__(self, image: Image) -> None:
        self.image = image
        self.loaded: list[Section] = []
        self.symbols = [_Symbol("", 0)]
        self.pointers: dict[str, dict[int, Pointer]] = {}

    def add(self, section: Section) -> None:
        self.loaded.append(section)
        self.symbols.append(_Symbol(section.name, _LOCAL_SECTION, section.name))

    def add_variables(self, name: str, variables: list[Variable], type: int, flags: int) -> None:
        if not variables:
            return
        data, end, symbols = bytearray(), 0, []
        for variable in variables:
            start = aligned(end, variable.alignment) if flags & WRITE else variable.offset
            end = start + variable.size
            if type == PROGBITS:
                data += bytes(start - len(data)) + variable.data.ljust(variable.size, b"\0")
            symbols.append(_Symbol(variable.name, _LOCAL_OBJECT, name, start, variable.size))
            self.pointers.setdefault(name, {}).update(
                {start + at: pointer for at, pointer in variable.pointers.items()}
            )
        alignment = max(variable.alignment for variable in variables) if flags & WRITE else 16
        self.add(Section(name, type, bytes(data), flags, alignment=alignment, empty_size=end - len(data)))
        self.symbols += symbols

    def add_contents(self) -> None:
        image = self.image
        self.add_variables(f".nv.constant{machine.USER_BANK}", image.constants, PROGBITS, ALLOC)
        if image.addresses:
            self.add(
                Section(
                    f".nv.constant{machine.ADDRESS_BANK}", PROGBITS, bytes(8 * len(image.addresses)), ALLOC, alignment=8
                )
            )
            self.pointers[self.loaded[-1].name] = {8 * slot: pointer for slot, pointer in enumerate(image.addresses)}
        for kernel in (kernel for kernel in image.kernels if kernel.table):
            self.add_owned(kernel, f"constant{machine.KERNEL_BANK}", PROGBITS, kernel.table, alignment=8)
        for kernel in image.kernels:
            self.add(Section(f".text.{kernel.name}", PROGBITS, kernel.code, ALLOC | EXECUTE, ".symtab", alignment=128))
        filled = [variable for variable in image.globals if any(variable.data) or variable.pointers]
        self.add_variables(".nv.global.init", filled, PROGBITS, ALLOC | WRITE)
        for kernel in image.kernels:
            self.add_owned(
                kernel, "shared", NOBITS, b"", alignment=16, empty_size=machine.RESERVED_SHARED + kernel.shared
            )
        self.loaded.append(Section(_RESERVED_SHARED, NOBITS, flags=ALLOC | WRITE, alignment=1))
        self.symbols.append(_Symbol(".nv.reservedSmem.offset0", _WEAK_OBJECT, size=4))
        self.symbols.append(_Symbol("__nv_reservedSMEM_offset_0_alias", _WEAK, _RESERVED_SHARED, other=0xA0))
        self.add_variables(
            ".nv.global", [variable for variable in image.globals if variable not in filled], NOBITS, ALLOC | WRITE
        )
        for kernel in image.kernels:
            self.add_owned(kernel, "constant0", PROGBITS, bytes(machine.PARAMETER_OFFSET + _parameter_bytes(kernel)))

    def add_owned(
        self, kernel: KernelImage, kind: str, type: int, data: bytes, alignment: int = 4, empty_size: int = 0
    ) -> None:
        flags = ALLOC | INFO_LINK | WRITE * (type == NOBITS)
        self.add(
            Section(
                f".nv.{kind}.{kernel.name}", type, data, flags, "", f".text.{kernel.name}", alignment, 0, empty_size
            )
        )

    def relocations(self, numbers: dict[str, int]) -> list[Section]:
        sections = []
        for name, pointers in self.pointers.items():
            kind = RELOCATION_64 if name == f".nv.constant{machine.ADDRESS_BANK}" else _GENERIC_RELOCATION
            data = b"".join(
                struct.pack("<QIIq", at, kind, numbers[symbol], addend) for at, (symbol, addend) in pointers.items()
            )
            sections += [Section(".rela" + name, elf.RELA, data, INFO_LINK, ".symtab", name, 8, 24)] * bool(data)
        return sections

    def write(self) -> bytes:
        image = self.image
        self.add_contents()
        local_count = len(self.symbols)
        self.symbols += [
            _Symbol(k.name, _GLOBAL_FUNCTION, f".text.{k.name}", 0, len(k.code), ENTRY_FLAG) for k in image.kernels
        ]
        defined = {symbol.name for symbol in self.symbols}
        externs = [pointer.symbol for pointer in image.addresses if pointer.symbol not in defined]
        self.symbols += [_Symbol(name, _GLOBAL_FUNCTION) for name in externs]
        numbers = {symbol.name: number for number, symbol in enumerate(self.symbols)}
        strings = Section(".strtab", elf.STRTAB, alignment=1)
        symbols = Section(".symtab", elf.SYMTAB, link=".strtab", info=local_count, alignment=8, entry_size=24)
        shared_info = Section(".nv.info", _INFO, link=".symtab")
        sections = [
            Section(".shstrtab", elf.STRTAB, alignment=1),
            strings,
            symbols,
            *_identity_sections(image.arch),
            shared_info,
        ]
        for kernel, text in zip(image.kernels, [found for found in self.loaded if found.flags & EXECUTE], strict=True):
            text.info = numbers[kernel.name]
            sizes = {
                Attribute.REGISTERS: kernel.registers,
                Attribute.FRAME_SIZE: kernel.stack,
                Attribute.STACK_SIZE: kernel.stack,
            }
            shared_info.data += b"".join(
                _record(key, "II", numbers[kernel.name], value) for key, value in sizes.items()
            )
            attributes = _kernel_attributes(
                kernel, numbers[f".nv.constant0.{kernel.name}"], tuple(map(numbers.__getitem__, externs))
            )
            sections.append(Section(f".nv.info.{kernel.name}", _INFO, attributes, INFO_LINK, ".symtab", text.name))
        calls = [
            number for kernel in image.kernels for name in externs for number in (numbers[kernel.name], numbers[name])
        ]
        graph = struct.pack(f"<{8 + len(calls)}i", 0, -1, *calls, 0, -2, 0, -3, 0, -4)
        sections += [
            Section(".nv.callgraph", _CALL_GRAPH, graph, link=".symtab", entry_size=8),
            *self.relocations(numbers),
            *self.loaded,
        ]
        places, names = {section.name: number for number, section in enumerate(sections, 1)}, elf.Strings()
        symbols.data = b"".join(
            struct.pack("<IBBHQQ", names.add(name), info, other, places.get(section, 0), value, size)
            for name, info, section, value, size, other in self.symbols
        )
        strings.data = bytes(names.data)
        return elf.write_elf(
            sections,
            _ABI,
            _ABI_VERSION,
            MACHINE_CUDA,
            places[".note.nv.cuinfo"] << 24 | int(image.arch[3:].rstrip("a")) << 8 | 4,
        )


def write_cubin(image: Image) -> bytes:
    return _Writer(image).write()
