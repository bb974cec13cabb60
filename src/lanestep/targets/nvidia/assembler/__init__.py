"""From source to a cubin's contents. docs/syntax.md describes the language."""

from lanestep.core.errors import Location, ParseError
from lanestep.source.outline import Source
from lanestep.targets.nvidia.assembler.data import ModuleData
from lanestep.targets.nvidia.assembler.kernel import Assembled, KernelAssembler
from lanestep.targets.nvidia.cubin.image import Image
from lanestep.targets.nvidia.encoding.table import Table


def assemble_source(source: Source, table: Table) -> tuple[Image, list[Assembled]]:
    data = ModuleData(Image(table.arch))
    for line in source.preamble:
        with line.blamed():
            if not data.read(line):
                raise data.misplaced(line)
    if not source.kernels:
        raise ParseError("there is no kernel; start one with .kernel NAME(TYPE NAME, ...)", Location(source.file, 1, 1))
    for kernel in source.kernels:
        with kernel.line.blamed():
            data.claim(kernel.name)
        for line in kernel.body:
            with line.blamed():
                data.read(line)
    data.link()
    assembled = [KernelAssembler(table, kernel, data).assemble() for kernel in source.kernels]
    data.image.kernels = [kernel.image for kernel in assembled]
    return data.image, assembled
