"""Which registers hold a value that is still needed."""

from lanestep.targets.nvidia.timing.facts import VECTOR_REGISTERS, Facts
from lanestep.targets.nvidia.timing.graph import Graph
from lanestep.targets.nvidia.timing.units import WARPGROUP


def used_registers(facts: list[Facts]) -> int:
    """With all vector registers below the highest, which a function elsewhere may expect to be there."""
    used = 0
    for it in facts:
        used |= it.reads | it.writes
    return used | (1 << (used & VECTOR_REGISTERS).bit_length()) - 1


def live_registers(graph: Graph, at_end: int = 0) -> list[int]:
    """Before each instruction, as bits. In doubt, a register is live."""
    facts, used = graph.facts, used_registers(graph.facts)
    # A warpgroup's MMA reads its sources at some later time.
    if any(it.form is None or it.mnemonic in WARPGROUP for it in facts):
        return [used] * len(facts)
    reads = [it.reads for it in facts]
    for index in graph.calls:
        reads[index] |= used * (graph.targets[index] is None)
    kept = [-1 if it.guard or not it.is_known else ~it.writes for it in facts]
    live, has_changed = [0] * len(facts), True
    while has_changed:
        has_changed = False
        for index in reversed(range(len(facts))):
            after = 0 if graph.successors[index] else at_end
            for successor in graph.successors[index]:
                after |= live[successor]
            before = after & kept[index] | reads[index]
            has_changed |= before != live[index]
            live[index] = before
    return live
