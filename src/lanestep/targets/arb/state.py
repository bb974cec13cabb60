"""Where a program's variables are, and how an instruction gets at its operands."""

from collections.abc import Sequence

from lanestep.engine.memory import SHARED_WINDOW
from lanestep.lanes.functions import lookup
from lanestep.lanes.trace import Address, Space
from lanestep.lanes.values import I32, U32, U64, Value, const
from lanestep.targets.arb import COMPUTE
from lanestep.targets.arb.arithmetic import Operand, literal_cells, operands_of, source_types
from lanestep.targets.arb.bindings import Binding
from lanestep.targets.arb.interface import ROWS, Interface
from lanestep.targets.arb.program import Literal, Source, Statement, Type, Variable
from lanestep.targets.portable.cells import SCRATCH, Cell, Work, constant
from lanestep.targets.portable.emitter import Emitter, address_at
from lanestep.targets.portable.launching import ARGUMENTS, fixed_number

_NO_ROW = 1 << 32


class State:
    def __init__(self, interface: Interface, wave_size: int) -> None:
        self.interface, self.program, self.emitter = interface, interface.program, Emitter(wave_size)
        self.cells: dict[Variable | Binding, list[Cell]] = {}
        self.codes = [self.emitter.fresh([32] * 4) for _ in range(2 * (self.program.language == COMPUTE))]
        (self.item,) = self.scratch(1)  # the number of the vertex or fragment
        self._fetched: dict[Source, list[Cell]] = {}

    def scratch(self, count: int, bits: int = 32) -> list[Cell]:
        return self.emitter.fresh([bits] * count, SCRATCH)

    def __getitem__(self, key: Variable | Binding) -> list[Cell]:
        if key not in self.cells:
            self.cells[key] = self.emitter.fresh([key.bits if isinstance(key, Variable) else 32] * 4)
        return self.cells[key]

    def _cells_of(self, source: Source, type: Type) -> Sequence[Cell]:
        if source.pointer:
            return self._fetched[source]
        item = source.variable.items[source.offset] if source.variable.items else source.variable
        return literal_cells(item, type) if isinstance(item, Literal) else self[item]

    def operands(self, work: Work, it: Statement) -> list[Operand]:
        return operands_of(work, it, self._cells_of)

    def _index(self, work: Work, source: Source) -> Value:
        added = work.get(self[source.pointer[0]][source.pointer[1]], "s").to(I32) if source.pointer else 0
        return (work.get(constant(source.offset), "s") + added).view(U32)

    def fetch(self, it: Statement) -> None:
        """Before an instruction: the elements of arrays that its registers pick."""
        for source, type in zip(it.sources, source_types(it) if it.sources else (), strict=False):
            if source.pointer:
                self._fetched[source] = self._element(source, type._replace(bits=32))

    def _element(self, source: Source, type: Type) -> list[Cell]:
        """A parameter comes from the launch's table, and a constant from one in the handler."""
        items, cells = source.variable.items, self.scratch(4)
        with self.emitter.step() as work:
            is_outside = self._index(work, source) >= work.immediate(len(items))
            work.trap(f"the index is outside {source.variable.name}, which has {len(items):,} elements", is_outside)
        rows = tuple(self.interface.rows.get(it, _NO_ROW) if isinstance(it, Binding) else _NO_ROW for it in items)
        constants = [literal_cells(it if isinstance(it, Literal) else Literal((0,) * 4), type) for it in items]
        with self.emitter.step() as work:
            row = lookup(rows, index := self._index(work, source))
            address = address_at(Space.GLOBAL, work.get(constant(self.interface.table(ROWS), 64)) + row * 16)
            fixed = (lookup(tuple(it[at].number for it in constants), index).to(U32) for at in range(4))
            work.put_all(cells, [*map(Value.__or__, work.load(address, U32, 4, row < _NO_ROW), fixed)])
        return cells

    def address(self, work: Work, source: Source) -> Address:
        if source.variable.kind == "SHARED":
            return Address(Space.SHARED, self._index(work, source), const(SHARED_WINDOW >> 32, U32))
        name = self.interface.buffers[next(it for it in source.variable.items if isinstance(it, Binding))]
        start = fixed_number(work, ARGUMENTS + self.interface.parameters[name].offset)
        return address_at(Space.GLOBAL, start + self._index(work, source).to(U64))
