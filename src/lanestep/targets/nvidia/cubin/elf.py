"""Lay out an ELF file. pyelftools only reads them."""

import struct
from dataclasses import dataclass

from lanestep.source.declarations import aligned

PROGBITS, SYMTAB, STRTAB, RELA, NOTE, NOBITS = 1, 2, 3, 4, 7, 8
WRITE, ALLOC, EXECUTE, INFO_LINK = 1, 2, 4, 0x40
_EXECUTABLE, _LOAD, _PROGRAM_HEADERS = 2, 1, 6
_HEADER_BYTES, _SEGMENT_BYTES, _SECTION_BYTES = 64, 56, 64


@dataclass
class Section:
    name: str
    type: int
    data: bytes = b""
    flags: int = 0
    link: str = ""
    info: str | int = 0  # a section's name, or a number
    alignment: int = 4
    entry_size: int = 0
    empty_size: int = 0  # of a NOBITS section
    offset: int = 0


class Strings:
    def __init__(self) -> None:
        self.data = bytearray(1)

    def add(self, text: str) -> int:
        start = len(self.data)
        self.data += text.encode() + b"\0"
        return start if text else 0


def _segments(sections: list[Section]) -> list[tuple[int, int, int, int, int]]:
    """One for each run of loaded sections with the same rights: type, rights, offset, file size, memory size."""
    segments: list[tuple[int, int, int, int, int]] = []
    for section in (section for section in sections if section.flags & ALLOC):
        rights = 4 | bool(section.flags & WRITE) << 1 | bool(section.flags & EXECUTE)
        _, _, start, in_file, in_memory = (
            segments.pop() if segments and segments[-1][1] == rights else (0, 0, section.offset, 0, 0)
        )
        if section.type == NOBITS:
            in_memory = aligned(in_memory, section.alignment) + section.empty_size
        else:
            in_file = in_memory = section.offset + len(section.data) - start
        segments.append((_LOAD, rights, start, in_file, in_memory))
    return segments


def write_elf(sections: list[Section], abi: int, abi_version: int, machine: int, flags: int) -> bytes:
    """The first section must be .shstrtab, which is filled in here."""
    names = Strings()
    name_offsets = [names.add(section.name) for section in sections]
    sections[0].data = bytes(names.data)
    numbers: dict[str | int, int] = {section.name: number for number, section in enumerate(sections, 1)}
    body, headers = bytearray(_HEADER_BYTES), bytearray(_SECTION_BYTES)
    for section, name in zip(sections, name_offsets, strict=True):
        if section.type != NOBITS:
            body += bytes(-len(body) % section.alignment)
        section.offset = len(body)
        body += section.data
        info = section.info if isinstance(section.info, int) else numbers[section.info]
        place = (section.offset, len(section.data) + section.empty_size, numbers.get(section.link, 0), info)
        headers += struct.pack(
            "<IIQQQQIIQQ", name, section.type, section.flags, 0, *place, section.alignment, section.entry_size
        )
    body += bytes(-len(body) % 8)
    segments = _segments(sections)
    table, table_size = len(body) + len(headers), (len(segments) + 2) * _SEGMENT_BYTES
    segments = [(kind, 4, table, table_size, table_size) for kind in (_PROGRAM_HEADERS, _LOAD)] + segments
    sizes = (_HEADER_BYTES, _SEGMENT_BYTES, len(segments), _SECTION_BYTES, len(sections) + 1, 1)
    identity = b"\x7fELF" + bytes([2, 1, 1, abi, abi_version])
    struct.pack_into("<16sHHIQQQI6H", body, 0, identity, _EXECUTABLE, machine, 1, 0, table, len(body), flags, *sizes)
    rows = (
        struct.pack("<II6Q", kind, rights, start, 0, 0, in_file, in_memory, 8)
        for kind, rights, start, in_file, in_memory in segments
    )
    return b"".join([body, headers, *rows])
