"""Keep variables in registers where no pointer to them gets away: it is faster, and the debugger shows every lane."""

from collections.abc import Sequence

from lanestep.targets.spirv.binary import Op
from lanestep.targets.spirv.grammar import by_name
from lanestep.targets.spirv.meanings.composites import part_of
from lanestep.targets.spirv.values import Values

_MOST_SCALARS = 64
_HARMLESS = ("OpLoad", "OpStore", "OpLifetimeStart", "OpLifetimeStop")  # for their first operand


def ids_in(op: Op) -> list[int]:
    opcode = by_name().get(op.name)
    return [it for at, it in enumerate(op.words) if opcode and opcode.is_id(at)]


def promote(values: Values, variables: Sequence[int], code: Sequence[Op]) -> None:
    """`code` has each definition before its uses, but for those of phis."""
    paths = {it: (it, list[int]()) for it in variables if 0 < values.pointee(it).length <= _MOST_SCALARS}
    uses = []
    for op in code:
        ids = ids_in(op)
        if op.name in ("OpAccessChain", "OpInBoundsAccessChain") and ids[0] in paths:
            root, path = paths[ids[0]]
            try:
                if all(map(values.is_number, ids[1:])):
                    part_of(values.pointee(root), path := [*path, *map(values.number, ids[1:])])
                    paths[op.result] = (root, path)
                    continue
            except IndexError:  # outside the variable
                pass
        uses += ids[op.name in _HARMLESS :]
    escaped = {paths[it][0] for it in uses if it in paths}
    for id, (root, path) in paths.items():
        if root not in escaped:
            whole = values.fresh(values.pointee(id)) if id == root else values.promoted[root]
            values.promoted[id] = whole[part_of(values.pointee(root), path)[0]]
