"""The steps of an instruction that writes a variable or memory."""

from collections.abc import Mapping, Sequence

from lanestep.lanes.values import Type, Value, select
from lanestep.targets.arb.arithmetic import Operand, as_stored, finished, flags_of, passes, results_of
from lanestep.targets.arb.operations import ATOMICS, OPERATIONS
from lanestep.targets.arb.program import Literal, Statement
from lanestep.targets.arb.state import State
from lanestep.targets.arb.textures import TARGETS, Sampler, sample
from lanestep.targets.portable.cells import Cell, Work, as_kind


def _results(state: State, work: Work, it: Statement, operands: Sequence[Operand]) -> Mapping[int, Value]:
    kind, bits, count = it.types[0]
    if it.texture:
        (unit, target), place = it.texture, [operands[0][0], operands[0][1]]
        place = [x / operands[0][3] for x in place] if it.mnemonic == "TXP" else place
        table, sampler = state.interface.table(f"texture{unit}"), state.interface.samplers.get(unit, Sampler())
        return dict(enumerate(sample(work, table, target, sampler, place)))
    if it.mnemonic.startswith("LD"):
        items = [as_kind(x, kind) for x in work.load(state.address(work, it.sources[-1]), Type("u", bits), count)]
        return dict(enumerate([*items, *[items[0].like(0)] * (4 - count)]))
    if it.mnemonic.startswith("ATOM"):
        (name,), address = (word for word in it.modifiers if word in ATOMICS), state.address(work, it.sources[-1])
        given = [as_kind(operands[0][at], "u") for at in range(1 + (name == "CSWAP"))]
        return {
            0: as_kind(work.atomic(address, lambda *x: ATOMICS[name](*(as_kind(y, kind) for y in x)), *given), kind)
        }
    return results_of(it, operands)


def _commit(state: State, it: Statement, components: list[int], moves: list[tuple[list[Cell], list[Cell]]]) -> None:
    """The tests are made before any condition code changes."""
    tests = state.scratch(4 * bool(it.condition))
    for test, register, swizzle in filter(None, [it.condition]):
        with state.emitter.step() as work:
            for at in components:
                work.put(tests[at], passes(work, test, state.codes[register][swizzle[at]]))
    for targets, values in moves:
        with state.emitter.step() as work:
            for at in components:
                new = work.get(values[at])
                work.put(targets[at], select(work.get(tests[at], "b"), new, work.get(targets[at])) if tests else new)


def compute(state: State, it: Statement) -> None:
    if it.texture and it.texture[1] not in TARGETS:
        return state.emitter.refuse(f"a texture that is {it.texture[1]} has no meaning yet")
    item = it.result and next(iter(it.result.items), it.result)
    assert item and not isinstance(item, Literal)
    targets, is_direct = state[item], not (it.codes or it.condition)
    values, flags = targets if is_direct else state.scratch(4, targets[0].bits), state.scratch(4 * bool(it.codes))
    with state.emitter.step(inexact=OPERATIONS[it.mnemonic].inexact) as work:
        operands = state.operands(work, it)
        found = {at: x for at, x in _results(state, work, it, operands).items() if at in it.mask}
        for at, result in found.items():
            work.put(values[at], value := finished(result, it, targets[at]))
            if flags:
                work.put(flags[at], flags_of(value, it, operands, at))
    if not is_direct:
        _commit(state, it, [*found], [(targets, values), *((state.codes[code], flags) for code in it.codes)])


def store(state: State, it: Statement) -> None:
    with state.emitter.step() as work:
        (data,), type = state.operands(work, it), it.types[0]
        work.store(state.address(work, it.sources[-1]), [as_stored(data[at], type) for at in range(type.items)])
