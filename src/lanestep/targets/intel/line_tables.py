"""Source lines from the debug file that ocloc writes in its older format. A zebin of several kernels has none."""

import io
import os
import struct
from collections.abc import Iterator

from lanestep.core.elf import damage_reported
from lanestep.core.errors import Location
from lanestep.source.declarations import aligned

Lines = list[tuple[int, Location]]  # by address; the last is the end of the code


def _rows(data: bytes) -> Iterator[tuple[int, Location]]:
    from elftools.elf.elffile import ELFFile  # slow to import

    dwarf = ELFFile(io.BytesIO(data)).get_dwarf_info(relocate_dwarf_sections=False)
    for table in filter(None, map(dwarf.line_program_for_CU, dwarf.iter_CUs())):
        names = [b"", *(it.name for it in table["file_entry"])]
        states = (it.state for it in table.get_entries() if it.state)
        yield from ((it.address, Location(os.path.basename(os.fsdecode(names[it.file])), it.line)) for it in states)


def line_tables(data: bytes) -> dict[str, Lines]:
    """The file has an ELF file for each kernel."""
    found, at = {}, 28
    with damage_reported("line table"):
        for _ in range(struct.unpack_from("<I", data, 24)[0] if data else 0):
            name_size, size, other_size = struct.unpack_from("<III", data, at)
            name, at = data[at + 12 : at + 12 + name_size].rstrip(b"\0").decode(), at + 12 + aligned(name_size, 4)
            found[name] = sorted(_rows(data[at : at + size]), key=lambda it: it[0])
            at += size + other_size
    return found
