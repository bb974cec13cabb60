"""Put inline SASS in the place of its markers, in a compiled kernel."""

import re
from collections.abc import Iterator, Sequence

from lanestep.core.errors import Error
from lanestep.targets.nvidia import machine
from lanestep.targets.nvidia.editing import Editor
from lanestep.targets.nvidia.hazards.liveness import live_registers, used_registers
from lanestep.targets.nvidia.module import SassKernel, SassModule
from lanestep.targets.nvidia.splicing.binding import Site, Splice, unsafe
from lanestep.targets.nvidia.splicing.markers import marker_in
from lanestep.targets.nvidia.splicing.statements import Statement
from lanestep.targets.nvidia.timing.facts import FIRST
from lanestep.targets.nvidia.timing.occupancy import warps_by_registers


def _sites(kernel: SassKernel, code: Editor[SassModule], statements: Sequence[Statement]) -> Iterator[Site]:
    """ptxas may have copied a statement, as when it unrolls a loop."""
    graph, indices, current = kernel._graph, list[int](), -1
    for index, it in enumerate(code):
        marker = marker_in(it.mnemonic, it.modifiers, it.operands)
        if indices and (graph.predecessors[index] != [index - 1] or graph.successors[index - 1] != [index]):
            raise unsafe(statements[current], "the compiler has put a branch among its operands")
        if marker is None or marker.statement >= len(statements):
            continue
        statement = statements[marker.statement]
        if marker.slot != len(indices) or (indices and marker.statement != current):
            raise unsafe(statement, "the compiler has reordered its operands")
        indices, current = [*indices, index], marker.statement
        if len(indices) > len(statement.inputs) + len(statement.outputs):
            yield Site(statement, indices)
            indices = []
    if indices:
        raise unsafe(statements[current], "the compiler has dropped an operand")


def _without_lane_numbers(kernel: SassKernel) -> bytes | None:
    """The markers' addresses are no longer needed."""
    graph, code = kernel._graph, kernel.edit()
    live = live_registers(graph)
    dead = [
        index
        for index, it in enumerate(code)
        if it.mnemonic == "S2R"
        and it.operands[1] == "SR_LANEID"
        and not any(live[after] & graph.facts[index].writes for after in graph.successors[index])
    ]
    for index in reversed(dead):
        code._substitute(index, [])
    return code.module().binary() if dead else None


def _splice_kernel(kernel: SassKernel, statements: Sequence[Statement]) -> tuple[bytes, Statement] | None:
    code = kernel.edit()
    if not (sites := list(_sites(kernel, code, statements))):
        return None
    graph, original = kernel._graph, list(code)
    live, used = live_registers(graph), used_registers(graph.facts)
    if any(graph.targets[it] is None for it in graph.calls):
        used |= (1 << machine.FIRST_KEPT_UNIFORM) - 1 << FIRST["UR"]
    named = {int(it) for line in original for it in re.findall(r"\bB(\d+)\b", " ".join(line.operands))}
    named |= {int(it) for site in sites for it in re.findall(r"\bB(\d+)\b", " ".join(site.statement.lines))}
    barrier = next((it for it in reversed(range(machine.B.count)) if it not in named), None)
    uniforms: dict[object, int] = {}
    prologue: dict[str, None] = {}
    for number, site in reversed(list(enumerate(sites))):
        splice = Splice(site, original, graph, live, used, uniforms)
        prologue |= dict.fromkeys(map(splice.renamed, site.statement.prologue))
        for index, lines in reversed(splice.replacements(f".L_inline{number}_", barrier)):
            code._substitute(index, lines)
    for line in prologue:
        code.insert(0, line)
    try:
        return code.module().binary(), sites[0].statement
    except Error as error:
        raise unsafe(sites[0].statement, error.message) from None


def _check(kernel: SassKernel, statement: Statement) -> None:
    for finding in (it for it in kernel._findings if it.severity == "error"):
        raise unsafe(statement, finding.message)
    image = kernel._image
    threads = image.required_threads or image.max_threads
    if threads and warps_by_registers(image.registers) * machine.WARP_SIZE < threads[0] * threads[1] * threads[2]:
        raise unsafe(statement, f"{kernel.name} would need {image.registers} registers, too many for its launch bounds")


def spliced(module: SassModule, statements: Sequence[Statement]) -> bytes:
    for at in range(len(module._sections)):
        if found := _splice_kernel(module._sections[at], statements):
            data, statement = found
            module = SassModule(data)
            module = SassModule(_without_lane_numbers(module._sections[at]) or data)
            _check(module._sections[at], statement)
    return module.binary()
