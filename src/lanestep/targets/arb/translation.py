"""A program as steps."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from lanestep.core.errors import Error, UnsupportedError
from lanestep.engine.memory import SHARED_WINDOW
from lanestep.lanes.functions import clamp, library, lookup, thread_index
from lanestep.lanes.trace import Address, Space, Use
from lanestep.lanes.values import F32, TRUE, U32, U64, Value, const, select
from lanestep.lanes.values import Type as LaneType
from lanestep.targets.arb import COMPUTE, VERTEX, arithmetic
from lanestep.targets.arb.arithmetic import Operand, literal_cells, operands_of
from lanestep.targets.arb.bindings import Binding
from lanestep.targets.arb.interface import COLOR, COUNT, FOG, MVP, POSITION, ROWS, Interface
from lanestep.targets.arb.operations import ATOMICS, OPERATIONS
from lanestep.targets.arb.parser import FOGS
from lanestep.targets.arb.program import Literal, Source, Statement, Type, Variable
from lanestep.targets.arb.textures import TARGETS, Sampler, sample
from lanestep.targets.portable.cells import SCRATCH, Cell, Work, as_kind, constant
from lanestep.targets.portable.emitter import Emitter, Locate, address_at, pointed
from lanestep.targets.portable.flow import ALIGNMENT, Flow, LoopEnd, block_order
from lanestep.targets.portable.launching import (
    ARGUMENTS,
    block_index,
    block_threads,
    fixed_number,
    launch_fact,
    local_index,
)
from lanestep.targets.portable.maths import dot

_NOWHERE = "nowhere"  # no block has this name, so lanes that are sent there are done
_INVOCATION: dict[str, Callable[[Work, int], Value]] = {
    "localid": lambda work, axis: thread_index(axis),
    "groupid": lambda work, axis: block_index(axis),
    "groupcount": lambda work, axis: launch_fact(work, "grid", axis),
    "groupsize": lambda work, axis: launch_fact(work, "block", axis),
    "globalid": lambda work, axis: block_index(axis) * launch_fact(work, "block", axis) + thread_index(axis).to(U64),
    "localindex": lambda work, axis: local_index(),
}


def _in_a_row(cells: Sequence[Cell]) -> list[tuple[int, Cell]]:
    return [(4 * at, it) for at, it in enumerate(cells)]


class Translation:
    def __init__(
        self, interface: Interface, samplers: Mapping[int, Sampler], wave_size: int, checks_barriers: bool
    ) -> None:
        self._interface, self._program, self._samplers = interface, interface.program, samplers
        self._emitter, self._checks_barriers = Emitter(wave_size), checks_barriers
        self.flow = Flow(self._emitter, ALIGNMENT * len(self._program.statements))
        self.cells: dict[Variable | Binding, list[Cell]] = {}
        self.codes = [self._emitter.fresh([32] * 4) for _ in range(2 * (self._program.language == COMPUTE))]
        self._fetched: dict[Source, list[Cell]] = {}  # from arrays, for the present instruction
        self._blocks, self._open = itertools.count(), list[tuple[int, ...]]()
        self._counters: dict[int, Cell] = {}  # by a loop's head
        (self._item,) = self._emitter.fresh([32], SCRATCH)
        self._start()
        self._sections()

    def _own(self, key: Variable | Binding) -> list[Cell]:
        if key not in self.cells:
            self.cells[key] = self._emitter.fresh([key.bits if isinstance(key, Variable) else 32] * 4)
        return self.cells[key]

    def _cells_of(self, source: Source, type: Type) -> Sequence[Cell]:
        if source.index:
            return self._fetched[source]
        item = source.variable.items[source.offset] if source.variable.items else source.variable
        return literal_cells(item, type) if isinstance(item, Literal) else self._own(item)

    def _start(self) -> None:
        emitter, interface = self._emitter, self._interface
        self.flow.start()
        if self._program.language != COMPUTE:
            with emitter.step() as work:
                x, y, z = map(block_index, range(3))
                block = (z * launch_fact(work, "grid", 1) + y) * launch_fact(work, "grid") + x
                work.put(self._item, clamp(block * block_threads(work) + local_index().to(U64), 0, 2**32 - 1))
            count = interface.table(COUNT)
            self.flow.send("start", condition=lambda work: work.get(self._item).to(U64) < fixed_number(work, count))
            self.flow.enter("start")
        emitter.copy([cell for it in self.codes for cell in it], [constant(arithmetic.ZERO_FLAG)] * 4 * len(self.codes))
        for binding in (it for it in self._program.bindings if it.root == "invocation"):
            for axis, cell in enumerate(self._own(binding)):
                with emitter.step() as work:
                    work.put(cell, _INVOCATION[binding.name](work, axis) if axis < 3 else const(0, U32))
        for name in interface.inputs:
            binding = Binding("vertex" if self._program.language == VERTEX else "fragment", name)
            emitter.load(self._row_of(interface.table(name), 16), _in_a_row(self._own(binding)))
        used = {
            source.variable.items[source.offset]
            for it in self._program.statements
            for source in it.sources
            if source.variable.items and not source.index and source.variable.kind == "PARAM"
        }
        for at, binding in enumerate(interface.rows):
            if binding in (*MVP, *FOG) or binding in used:
                place = pointed(Space.GLOBAL, constant(interface.table(ROWS) + 16 * at, 64), Use.UNCOUNTED)
                emitter.load(place, _in_a_row(self._own(binding)))
        for name in interface.results:
            emitter.copy(self._own(Binding("result", name)), literal_cells(Literal((0, 0, 0, 1)), Type("f")))

    def _row_of(self, place: int, size: int, is_pointer: bool = False) -> Locate:
        """This vertex's or fragment's, in the array at `place`, or in the one that a pointer there points to."""

        def locate(work: Work, distance: int) -> Address:
            start = fixed_number(work, place) if is_pointer else work.get(constant(place, 64))
            return address_at(Space.GLOBAL, start + work.get(self._item).to(U64) * size, Use.UNCOUNTED)

        return locate

    def _sections(self) -> None:
        """Each label starts a routine. One that does not return goes on by calling the next."""
        statements, labels = self._program.statements, self._program.labels
        starts, entry = sorted({0, *labels.values()}), labels.get("main", 0)
        spans = dict(zip(starts, [*starts[1:], len(statements)], strict=True))
        goes_on = {
            start: end < len(statements)
            and (statements[end - 1].mnemonic, statements[end - 1].condition) != ("RET", None)
            for start, end in spans.items()
        }
        calls = {
            start: [labels[it.label] for it in statements[start:end] if it.label] + [end] * goes_on[start]
            for start, end in spans.items()
        }
        for it in (it for it in block_order(entry, calls) if isinstance(it, LoopEnd)):
            raise UnsupportedError("a subroutine that calls itself has no meaning yet", statements[it.head].location)
        if labels:
            self.flow.call(entry, ("section", entry))
            self.flow.stop()
        for start, end in spans.items():
            if labels:
                self.flow.begin_routine(start)
                self.flow.enter(("section", start))
            for at in range(start, end):
                self._statement(at, statements[at])
            if goes_on[start]:
                self.flow.call(end, ("section", end))
            self.flow.end_routine(start) if labels else self.flow.stop()

    def _statement(self, at: int, it: Statement) -> None:
        if it.mnemonic in ("ENDIF", "ENDREP"):  # lanes meet before it
            self._emitter.begin(ALIGNMENT * at)
            self.flow.send(self._open[-1][0])
            self.flow.enter(self._open[-1][0])
        self._emitter.begin(ALIGNMENT * at, it.mnemonic)
        try:
            for source, type in zip(it.sources, arithmetic.source_types(it) if it.sources else (), strict=False):
                if source.index:
                    self._fetch(source, type)
            getattr(self, f"_on_{it.mnemonic.lower()}", self._compute)(it)
        except Error as error:
            error.location = it.location
            raise
        self._emitter.finish()

    def _index(self, work: Work, source: Source) -> Value:
        offset = work.get(constant(source.offset), "s")
        return (
            offset + work.get(self._own(source.index[0])[source.index[1]], "s").to(offset.type)
            if source.index
            else offset
        )

    def _fetch(self, source: Source, type: Type) -> None:
        """An element that a register picks: a parameter from the table, or a constant from one in the handler."""
        items, cells = source.variable.items, self._emitter.fresh([32] * 4, SCRATCH)
        with self._emitter.step() as work:
            name, index = source.variable.name, self._index(work, source).view(U32)
            work.trap(
                f"the index is outside {name}, which has {len(items):,} elements", index >= work.immediate(len(items))
            )
        rows = tuple(self._interface.rows.index(it) if isinstance(it, Binding) else 2**32 for it in items)
        constants = [
            literal_cells(it, type._replace(bits=32)) if isinstance(it, Literal) else [constant(0)] * 4 for it in items
        ]
        with self._emitter.step() as work:
            row = lookup(rows, index := self._index(work, source))
            address = address_at(Space.GLOBAL, work.get(constant(self._interface.table(ROWS), 64)) + row * 16)
            loaded = work.load(address, U32, 4, row < 2**32)
            work.put_all(
                cells,
                [
                    it | lookup(tuple(row[at].number for row in constants), index).to(U32)
                    for at, it in enumerate(loaded)
                ],
            )
        self._fetched[source] = cells

    def _memory(self, work: Work, it: Statement) -> Address:
        source = it.sources[-1]
        offset = self._index(work, source).view(U32)
        if source.variable.kind == "SHARED":
            return Address(Space.SHARED, offset, const(SHARED_WINDOW >> 32, U32))
        name = self._interface.buffers[next(it for it in source.variable.items if isinstance(it, Binding))]
        start = fixed_number(work, ARGUMENTS + self._interface.parameters[name].offset)
        return address_at(Space.GLOBAL, start + offset.to(U64))

    def _results(self, work: Work, it: Statement, operands: Sequence[Operand]) -> Mapping[int, Value]:
        kind, bits, count = it.types[0]
        if it.texture:
            (unit, target), place = it.texture, [operands[0][0], operands[0][1]]
            place = [x / operands[0][3] for x in place] if it.mnemonic == "TXP" else place
            sampler = self._samplers.get(unit, Sampler())
            return dict(enumerate(sample(work, self._interface.table(f"texture{unit}"), target, sampler, place)))
        if it.mnemonic.startswith("LD"):
            items = [as_kind(x, kind) for x in work.load(self._memory(work, it), LaneType("u", bits), count)]
            return dict(enumerate([*items, *[items[0].like(0)] * (4 - count)]))
        if it.mnemonic.startswith("ATOM"):
            (name,) = (word for word in it.modifiers if word in ATOMICS)
            given = [as_kind(operands[0][at], "u") for at in range(1 + (name == "CSWAP"))]
            old = work.atomic(self._memory(work, it), lambda *x: ATOMICS[name](*(as_kind(y, kind) for y in x)), *given)
            return {0: as_kind(old, kind)}
        return arithmetic.results_of(it, operands)

    def _compute(self, it: Statement) -> None:
        assert it.result
        if it.texture and it.texture[1] not in TARGETS:
            return self._emitter.refuse(f"a texture that is {it.texture[1]} has no meaning yet")
        item = it.result.items[0] if it.result.items else it.result
        assert not isinstance(item, Literal)
        targets, codes = self._own(item), [int(word[2:] or 0) for word in it.modifiers if word.startswith("CC")]
        is_direct = not codes and not it.condition
        values = targets if is_direct else self._emitter.fresh([cell.bits for cell in targets], SCRATCH)
        flags = self._emitter.fresh([32] * 4 * bool(codes), SCRATCH)
        with self._emitter.step(inexact=OPERATIONS[it.mnemonic].inexact) as work:
            operands = operands_of(work, it, self._cells_of)
            found = {
                at: arithmetic.finished(x, it, targets[at])
                for at, x in self._results(work, it, operands).items()
                if at in it.mask
            }
            for at, value in found.items():
                work.put(values[at], value)
                if codes:
                    work.put(flags[at], arithmetic.flags_of(value, it, operands, at))
        if not is_direct:
            tests = self._tests(it, [*found])
            for cells, new in [(targets, values), *((self.codes[code], flags) for code in codes)]:
                with self._emitter.step() as work:
                    for at in found:
                        value = work.get(new[at])
                        work.put(
                            cells[at], select(work.get(tests[at], "b"), value, work.get(cells[at])) if tests else value
                        )

    def _tests(self, it: Statement, components: Sequence[int]) -> list[Cell]:
        """They are made before any code changes."""
        if not it.condition:
            return []
        test, register, swizzle = it.condition
        cells = self._emitter.fresh([32] * 4, SCRATCH)
        with self._emitter.step() as work:
            for at in components:
                work.put(cells[at], arithmetic.passes(work, test, self.codes[register][swizzle[at]]))
        return cells

    def _on_stb(self, it: Statement) -> None:
        with self._emitter.step() as work:
            (data,) = operands_of(work, it, self._cells_of)
            items = [data[at] for at in range(it.types[0].items)]
            work.store(self._memory(work, it), [arithmetic.as_stored(x, it.types[0]) for x in items])

    _on_sts = _on_stb

    def _on_bar(self, it: Statement) -> None:
        self.flow.barrier(self._checks_barriers)

    def _on_membar(self, it: Statement) -> None:
        with self._emitter.step() as work:
            work.fence = True

    def _holds(self, it: Statement) -> Callable[[Work], Value]:
        def in_any_component(work: Work) -> Value:
            if not it.condition:
                return TRUE
            test, register, swizzle = it.condition
            found = ~TRUE
            for at in {*swizzle}:
                found |= arithmetic.passes(work, test, self.codes[register][at])
            return found

        return in_any_component

    def _leave(self, to: object, condition: Callable[[Work], Value]) -> None:
        self.flow.send(to, rest := next(self._blocks), condition=condition)
        self.flow.enter(rest)

    def _on_if(self, it: Statement) -> None:
        self._open.append((next(self._blocks),))
        self._leave(self._open[-1][0], lambda work: ~self._holds(it)(work))

    def _on_else(self, it: Statement) -> None:
        self.flow.send(end := next(self._blocks))
        self.flow.enter(self._open.pop()[0])
        self._open.append((end,))

    def _on_endif(self, it: Statement) -> None:
        self._open.pop()

    def _go_round(self, head: int, end: int, count: Callable[[Work], Value]) -> None:
        def is_left(work: Work) -> Value:
            if head not in self._counters:
                return TRUE
            work.put(self._counters[head], left := count(work))
            return left > 0

        self.flow.send(head, end, condition=is_left)

    def _on_rep(self, it: Statement) -> None:
        self._open.append(loop := tuple(itertools.islice(self._blocks, 3)))  # its ENDREP, its head, and what follows
        self._counters |= {loop[1]: self._emitter.fresh([32], SCRATCH)[0]} if it.sources else {}
        self._go_round(
            loop[1], loop[2], lambda work: arithmetic.whole_part(operands_of(work, it, self._cells_of)[0][0])
        )
        self.flow.enter(loop[1])

    def _on_endrep(self, it: Statement) -> None:
        _, head, end = self._open.pop()
        self._go_round(head, end, lambda work: work.get(self._counters[head], "s") - 1)
        self.flow.end_loop(head)
        self.flow.enter(end)

    def _on_brk(self, it: Statement) -> None:
        loop = [blocks for blocks in self._open if blocks[1:]][-1]
        self._leave(loop[2 if it.mnemonic == "BRK" else 0], self._holds(it))

    _on_cont = _on_brk

    def _on_ret(self, it: Statement) -> None:
        self._leave(_NOWHERE, self._holds(it))

    def _on_cal(self, it: Statement) -> None:
        section, after = self._program.labels[it.label], next(self._blocks)
        self._leave(after, lambda work: ~self._holds(it)(work))
        self.flow.call(section, ("section", section))
        self.flow.send(after)
        self.flow.enter(after)

    def _on_kil(self, it: Statement) -> None:
        def is_killed(work: Work) -> Value:
            (x,) = operands_of(work, it, self._cells_of)
            return (x[0] < 0) | (x[1] < 0) | (x[2] < 0) | (x[3] < 0)

        self._leave(_NOWHERE, is_killed)

    def _apply_fog(self, option: str) -> None:
        with self._emitter.step(inexact=True) as work:
            (distance, *_), (density, _, end, scale), fog, color = (
                work.get_all(self._own(it), "f") for it in (*FOG, COLOR)
            )
            depth = density * distance
            share = (
                (end - distance) * scale
                if option.endswith("linear")
                else library("exp", -(depth * depth if option.endswith("2") else depth)).to(F32)
            )
            share, color = clamp(share, 0.0, 1.0), [clamp(it, 0.0, 1.0) for it in color]
            work.put_all(
                self._own(COLOR), [*(color[at] * share + fog[at] * (1.0 - share) for at in range(3)), color[3]]
            )

    def _on_end(self, it: Statement) -> None:
        for option in {*FOGS} & {*self._program.options}:
            self._apply_fog(option)
        if "ARB_position_invariant" in self._program.options:
            with self._emitter.step() as work:
                position, *rows = (work.get_all(self._own(it), "f") for it in (POSITION, *MVP))
                work.put_all(self._own(Binding("result", "result_position")), [dot(row, position) for row in rows])
        for name in self._interface.results:
            cells, place = self._own(Binding("result", name)), ARGUMENTS + self._interface.parameters[name].offset
            cells = cells[2:3] if name == "result_depth" else cells
            self._emitter.store(self._row_of(place, 4 * len(cells), is_pointer=True), _in_a_row(cells))
