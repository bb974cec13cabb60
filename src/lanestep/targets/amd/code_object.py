"""Read HSA code objects, and the offload bundles that hold them."""

import io
import json
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lanestep.core.arguments import Parameter
from lanestep.core.elf import damage_reported
from lanestep.core.errors import DecodeError, Location, UnsupportedError
from lanestep.core.types import OPENCL_TYPES, TYPES
from lanestep.source.declarations import aligned

MACHINE_AMDGPU = 224
VARIANT_SYMBOL = "__lanestep_variant_"  # and "native" or "fallback", in code from a source with variants
BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
MAX_IMAGE_BYTES = 1 << 28
DESCRIPTOR_BYTES = 64
_SHARED_OBJECT, _METADATA_NOTE, _ABSOLUTE_64, _RELATIVE_64 = 3, 32, 3, 13


class Descriptor(NamedTuple):
    """What the hardware is told about a kernel."""

    shared: int
    stack: int
    argument_bytes: int
    entry_offset: int
    resources3: int
    resources1: int
    resources2: int
    properties: int
    preload: int

    @property
    def wave_size(self) -> int:
        return 32 if self.properties >> 10 & 1 else 64


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    is_function: bool


@dataclass
class KernelInfo:
    name: str
    entry: int
    descriptor: Descriptor
    metadata: dict[str, Any]
    parameters: list[Parameter] = field(default_factory=list)
    hidden: dict[str, tuple[int, int]] = field(
        default_factory=dict
    )  # offset and size of the arguments that a runtime adds


@dataclass
class CodeObject:
    processor_number: int
    flags: int
    abi_version: int
    image: bytearray  # as loaded at address 0
    sections: dict[str, range]
    symbols: list[Symbol]
    pointers: dict[int, int]  # where the loader puts an address, and which
    metadata: dict[str, Any]
    kernels: list[KernelInfo] = field(default_factory=list)


def _elf(data: bytes) -> Any:
    from elftools.elf.elffile import ELFFile  # slow to import

    return ELFFile(io.BytesIO(data))


def section_data(data: bytes, name: str) -> bytes:
    return bytes(_elf(data).get_section_by_name(name).data())


def source_lines(data: bytes) -> dict[int, Location]:
    """The line of each address, from the line table."""
    elf, found = _elf(data), dict[int, Location]()
    dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False) if elf.has_dwarf_info() else None
    for table in filter(None, (dwarf.line_program_for_CU(unit) for unit in dwarf.iter_CUs())) if dwarf else ():
        # Before version 5, both lists start at 1. Folder 0 is the compiler's, which is gone.
        is_old = table["version"] < 5
        folders = [b"", *table["include_directory"][not is_old :]]
        names = [b""] * is_old + [os.path.join(folders[it.dir_index], it.name) for it in table["file_entry"]]
        rows = (row.state for row in table.get_entries() if row.state)
        found |= {it.address: Location(os.fsdecode(names[it.file]), it.line) for it in rows}
    return found


def _parameter(index: int, argument: dict[str, Any]) -> Parameter:
    kind, size = argument[".value_kind"], argument[".size"]
    match = re.fullmatch(r"([a-z]+?)(2|3|4|8|16)?\*?", spelled := str(argument.get(".type_name", "")))
    type = TYPES.get(OPENCL_TYPES.get(match[1], "") if match else spelled) or TYPES.get(spelled.rstrip("*"))
    pointer = kind == "global_buffer"
    type = (type or TYPES["u8"]) if pointer else type if type and type.size == size and kind == "by_value" else None
    name = str(argument.get(".name", f"param{index}"))
    return Parameter(name, argument[".offset"], size, type, pointer, kind == "dynamic_shared_pointer", compiled=True)


def _kernel(code: CodeObject, symbol: Symbol) -> KernelInfo:
    descriptor = Descriptor(*struct.unpack_from("<III4xq20xIIIHH", code.image, symbol.address))
    metadata: dict[str, Any] = next(
        (row for row in code.metadata.get("amdhsa.kernels", ()) if row[".symbol"] == symbol.name), {}
    )
    kernel = KernelInfo(symbol.name.removesuffix(".kd"), symbol.address + descriptor.entry_offset, descriptor, metadata)
    if kernel.entry not in code.sections[".text"]:
        raise ValueError(f"the kernel {kernel.name} starts outside the code")
    sizes = [metadata.get(".max_flat_workgroup_size", 0), *metadata.get(".reqd_workgroup_size", ())]
    if not all(isinstance(size, int) for size in sizes):
        raise ValueError(f"the block size of {kernel.name} is no number")
    for index, argument in enumerate(metadata.get(".args", ())):
        if not 0 <= argument[".offset"] <= argument[".offset"] + argument[".size"] <= 1 << 20:
            raise ValueError(f"an argument of {kernel.name} is out of place")
        if argument[".value_kind"].startswith("hidden_"):
            kernel.hidden[argument[".value_kind"].removeprefix("hidden_")] = (argument[".offset"], argument[".size"])
        else:
            kernel.parameters.append(_parameter(index, argument))
    return kernel


def _metadata(note: bytes) -> dict[str, Any]:
    import msgpack

    position = 0
    while position < len(note):
        name_size, size, kind = struct.unpack_from("<III", note, position)
        start = position + 12 + aligned(name_size, 4)
        if kind == _METADATA_NOTE:
            metadata = dict(msgpack.unpackb(note[start : start + size]))
            json.dumps(metadata)  # a listing must be able to show it
            return metadata
        position = start + aligned(size, 4)
    return {}


def _read(data: bytes) -> CodeObject:
    elf = _elf(data)
    if struct.unpack_from("<H", data, 16)[0] != _SHARED_OBJECT:
        raise UnsupportedError("this AMD object is not linked yet; link it with: ld.lld -shared FILE")
    loaded = [section for section in elf.iter_sections() if section["sh_flags"] & 2]
    sections = {found.name: range(found["sh_addr"], found["sh_addr"] + found["sh_size"]) for found in loaded}
    if (end := max(span.stop for span in sections.values())) > MAX_IMAGE_BYTES:
        raise ValueError(f"it loads {end:,} bytes, and the limit is {MAX_IMAGE_BYTES:,}")
    image, pointers = bytearray(end + 64), {}
    for section in (section for section in loaded if section["sh_type"] != "SHT_NOBITS"):
        contents = data[section["sh_offset"] : section["sh_offset"] + section["sh_size"]]
        image[section["sh_addr"] : section["sh_addr"] + len(contents)] = contents
    table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
    symbols = [
        Symbol(found.name, found["st_value"], found["st_size"], found["st_info"]["type"] == "STT_FUNC")
        for found in table.iter_symbols()
        if found.name and isinstance(found["st_shndx"], int)
    ]
    for row in relocations.iter_relocations() if (relocations := elf.get_section_by_name(".rela.dyn")) else ():
        if row["r_info_type"] not in (_ABSOLUTE_64, _RELATIVE_64) or row["r_offset"] > end:
            raise UnsupportedError(f"a relocation of type {row['r_info_type']} is not supported")
        pointers[row["r_offset"]] = (
            elf.get_section_by_name(".dynsym").get_symbol(row["r_info_sym"])["st_value"] + row["r_addend"]
        )
    note = sections.get(".note", range(0))
    metadata = _metadata(bytes(image[note.start : note.stop]))
    code = CodeObject(elf["e_flags"] & 0xFF, elf["e_flags"], data[8], image, sections, symbols, pointers, metadata)
    code.kernels = [_kernel(code, symbol) for symbol in symbols if symbol.name.endswith(".kd")]
    return code


def read_code_object(data: bytes) -> CodeObject:
    if len(data) < 64 or struct.unpack_from("<Q", data, 40)[0] + 64 * struct.unpack_from("<H", data, 60)[0] > len(data):
        raise DecodeError(f"the code object is truncated: it has only {len(data):,} bytes")
    with damage_reported("code object"):
        return _read(data)


def bundle_entries(data: bytes) -> Iterator[tuple[str, bytes]]:
    """The processor's name and the bytes of each AMD code object in an offload bundle."""
    try:
        position = len(BUNDLE_MAGIC) + 8
        for _ in range(struct.unpack_from("<Q", data, len(BUNDLE_MAGIC))[0]):
            start, size, length = struct.unpack_from("<QQQ", data, position)
            name = re.search(rb"amdgcn.*-(gfx\w+)", data[position + 24 : position + 24 + length])
            position += 24 + length
            if name:
                yield name[1].decode(), data[start : start + size]
    except (struct.error, OverflowError):
        raise DecodeError("the offload bundle is truncated") from None
