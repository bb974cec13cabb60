"""Assemble one kernel: its directives, then its code, then what the cubin must say about it."""

from typing import NamedTuple

from lanestep.core.errors import Location, ParseError
from lanestep.core.launch import DefaultLaunch
from lanestep.source.declarations import Declaration
from lanestep.source.expressions import split_top_level
from lanestep.source.lines import Line
from lanestep.source.outline import KernelSource
from lanestep.targets.nvidia import machine
from lanestep.targets.nvidia.assembler.code import DESCRIPTOR, CodeBuilder, Entry, may_need_descriptor
from lanestep.targets.nvidia.assembler.data import (
    MODULE_DIRECTIVES,
    REGISTER_DIRECTIVES,
    ModuleData,
    initial_bytes,
    parse_data,
)
from lanestep.targets.nvidia.assembler.padding import padding_after, unpadded_size
from lanestep.targets.nvidia.assembler.registers import Named, allocate, check_span, spelled_registers
from lanestep.targets.nvidia.assembler.scope import KernelScope
from lanestep.targets.nvidia.cubin.image import KernelImage
from lanestep.targets.nvidia.encoding.forms import WORD_BYTES
from lanestep.targets.nvidia.encoding.operands import RZ
from lanestep.targets.nvidia.encoding.table import Table
from lanestep.targets.nvidia.hazards.usage import usage_of

_BARRIERS = 16
_FEWEST_REGISTERS = 4


class Assembled(NamedTuple):
    image: KernelImage
    defaults: DefaultLaunch
    locations: list[Location]  # of each instruction


class KernelAssembler:
    def __init__(self, table: Table, source: KernelSource, data: ModuleData) -> None:
        self.table, self.source, self.data = table, source, data
        self.scope = KernelScope(source, data.places)
        self.image = KernelImage(source.name, tuple(source.parameters))
        self.lines: list[Line] = []
        self.labels: dict[str, int] = {}
        self.tables: list[tuple[Line, Declaration, int]] = []

    def read(self, line: Line) -> None:
        (name, text), image = line.directive, self.image
        self.scope.line = line
        if line.label:
            if line.label in self.labels:
                raise ParseError(f"the label {line.label} is defined twice")
            self.labels[line.label] = len(self.lines)
        elif name in ("", ".raw"):
            self.lines.append(line)
        elif name in REGISTER_DIRECTIVES:
            self.scope.declare_registers(line, *REGISTER_DIRECTIVES[name])
        elif name == ".shared":
            self.declare_shared(parse_data(line))
        elif name == ".table":
            self.declare_table(line, parse_data(line))
        elif name == ".stack":
            image.stack = line.integer(text, "the size of the stack", 0, machine.MAX_STACK)
        elif name == ".registers":
            image.registers = line.integer(text, "the number of registers", 1, RZ)
        elif name == ".barriers":
            image.barriers = line.integer(text, "the number of barriers", 0, _BARRIERS)
        elif name in (".max_threads", ".required_threads"):
            sizes = [
                line.integer(size, "a block's size", 1, machine.MAX_BLOCK_THREADS) for size in split_top_level(text)
            ]
            if not 1 <= len(sizes) <= 3:
                raise ParseError(f"expected one to three sizes, as in {name} 16, 16")
            setattr(image, name[1:], (*sizes, 1, 1)[:3])
        elif name not in MODULE_DIRECTIVES:
            raise self.data.misplaced(line)

    def declare_shared(self, found: Declaration) -> None:
        if found.value:
            raise ParseError("shared memory cannot have initial values; the kernel must write them", near="=")
        self.scope.claim(found.name)
        offset = found.place_after(self.image.shared, 16)
        self.scope.offsets[found.name] = machine.RESERVED_SHARED + offset
        self.image.shared = offset + found.size
        if self.image.shared > machine.MAX_STATIC_SHARED:
            limit = f"{machine.MAX_STATIC_SHARED:,} bytes; ask for more at launch"
            raise ParseError(f"a kernel may declare shared memory of at most {limit}", near=found.name)

    def declare_table(self, line: Line, found: Declaration) -> None:
        offset = found.place_after(len(self.image.table), found.type.size)
        if found.name in self.scope.places or offset + found.size > machine.BANK_BYTES:
            raise ParseError(
                f"{found.name} is declared twice, or the tables exceed {machine.BANK_BYTES:,} bytes", near=found.name
            )
        self.scope.places[found.name] = (machine.KERNEL_BANK, offset)
        self.image.table = bytes(offset + found.size)
        self.tables.append((line, found, offset))

    def fill_tables(self) -> bool:
        """They may hold labels, so this comes after the code. Returns whether any does."""
        data, self.scope.used_label = bytearray(self.image.table), False
        for line, found, offset in self.tables:
            self.scope.line = line
            with line.blamed():
                values = initial_bytes(line, found, self.scope.number)
            data[offset : offset + len(values)] = values
        self.image.table = bytes(data)
        return self.scope.used_label

    def count_registers(self, entries: list[Entry]) -> int:
        names = self.scope.registers.values()
        owners = {(named.file, named.first + at): named for named in names for at in range(named.length)}
        used = {number for file, number in owners if file == "R"}
        for entry in entries:
            if entry.instruction is None:
                continue
            usage = usage_of(entry.instruction)
            for span in (*usage.read_spans, *usage.written_spans):
                with entry.line.blamed():
                    check_span(owners, span)
            touched = usage.reads | usage.writes
            if usage.missing and not self.image.registers:
                touched |= spelled_registers([entry.line._replace(text=str(entry.instruction))])
            used |= {number for file, number in touched if file == "R"}
        if any(entry.instruction is None for entry in entries) and not self.image.registers:
            raise self.source.line.error(
                "a kernel with .raw words must say how many registers it needs, with .registers"
            )
        return self.image.registers or min(
            max(max(used, default=0) + 1 + machine.SPARE_REGISTERS, _FEWEST_REGISTERS), RZ
        )

    def describe(self, entries: list[Entry]) -> None:
        image, instructions = self.image, [entry.instruction for entry in entries if entry.instruction]
        image.registers = self.count_registers(entries)
        image.exits = tuple(found.address for found in instructions if found.mnemonic == "EXIT")
        numbers = [found.operands[0] for found in instructions if found.mnemonic == "BAR" and found.operands]
        needed = [number.number + 1 if number.kind == "I" else image.barriers or _BARRIERS for number in numbers]
        image.barriers = max([image.barriers, *needed])
        code = b"".join(entry.word.to_bytes(WORD_BYTES, "little") for entry in entries)
        is_padded = len(code) % 128 == 0 and unpadded_size(self.table, code) < len(code)
        image.code = code if is_padded else code + padding_after(self.table, len(code))

    def assemble(self) -> Assembled:
        source, scope = self.source, self.scope
        if any(parameter.offset + parameter.size > machine.MAX_PARAMETER_BYTES for parameter in source.parameters):
            raise source.line.error(f"the parameters may take at most {machine.MAX_PARAMETER_BYTES:,} bytes")
        for line in source.body:
            with line.blamed():
                self.read(line)
        if not self.lines:
            raise source.line.error(f"the kernel {source.name} has no instructions; it needs at least an EXIT")
        if any(map(may_need_descriptor, self.lines)):
            scope.registers[DESCRIPTOR] = Named(DESCRIPTOR, "UR", 2, None, source.line)
        # The compiler leaves UR0 to UR3 alone, and so do we.
        allocate(scope.registers.values(), spelled_registers(self.lines) | {("UR", number) for number in range(4)})
        scope.labels[source.name] = 0
        builder = CodeBuilder(self.table, scope, self.lines, self.labels)
        entries = builder.build(source.line)
        if not self.fill_tables():
            builder.check_hidden_addresses()
        self.describe(entries)
        return Assembled(self.image, source.defaults, [entry.line.locate() for entry in entries])
