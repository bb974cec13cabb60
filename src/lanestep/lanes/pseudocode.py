"""What an instruction does, in words and formulas, from the traces that the emulator runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lanestep.lanes.folding import Folder
from lanestep.lanes.formulas import ATOM, CHOICE, COMPARISON, SUM, Speller, Text, bare, type_name
from lanestep.lanes.trace import CodeAddress, Flow, Registers, Space, Trace, Transfer
from lanestep.lanes.values import TRUE, U32, U64, Value, const

_MOST_STEPS = 3
_ACCESSES = ("load", "store", "atomic", "probe", "claim")


class Dialect(NamedTuple):
    registers: Callable[[Registers], str]
    constants: Sequence[Registers] = ()  # predicates that are always true
    # A name for the address with these known bits above its low 32, if there is one.
    window: Callable[[Space, int], str] = lambda space, high: ""
    names: Mapping[str, str] = {}  # for fixed places in memory, such as parameters


class Pseudocode(NamedTuple):
    lines: list[str]
    notes: list[str]  # on the functions that it uses


def folder_for(trace: Trace, constants: Sequence[Registers] = ()) -> Folder:
    """It gives the immediates their values, and turns each register into a "place"."""

    def leaf(value: Value) -> Value | None:
        operand = (
            trace.operands[(value.args[0] if value.args else value).detail]
            if value.op in ("operand", "register", "indexed")
            else None
        )
        if isinstance(operand, Registers) and value.op == "register":
            place = Registers(operand.file, operand.first + value.detail)
            return TRUE if place in constants else Value("place", value.type, (), place, value.uniform)
        if value.op == "indexed":
            return Value("indexed", value.type, (folder(value.args[1]),), operand, value.uniform)
        if isinstance(operand, Registers):
            return Value("place", U64, (), operand)
        return None if operand is None else const(operand.address if isinstance(operand, CodeAddress) else operand, U32)

    return (folder := Folder(leaf))


class _Writer(Speller):
    def __init__(self, trace: Trace, dialect: Dialect, count: int) -> None:
        fold, self.dialect, self.trace = folder_for(trace, dialect.constants), dialect, trace
        self.guard, self.accesses = fold(trace.guard), [fold(it) for it in trace.accesses if it.op not in _ACCESSES[3:]]
        self.writes = sorted(((fold(target), fold(value)) for target, value in trace.writes), key=self._order)
        self.transfer = None
        if found := trace.transfer:
            each = None if found.each is None else fold(found.each)
            self.transfer = Transfer(found.flow, fold(found.lanes), tuple(map(fold, found.arguments)), each)
        ends = (
            [self.transfer.lanes, *self.transfer.arguments, *[self.transfer.each] * (self.transfer.each is not None)]
            if self.transfer
            else []
        )
        self.assignments = self._assignments()
        values = [value for _, value in self.assignments]
        super().__init__(
            [*values, *(it for it in self.accesses if it.op == "store"), *(it for it in ends if it is not None)],
            dialect.registers,
        )
        self.count, self.results = count, frozenset(id(bare(it.args[0] if it.op == "view" else it)) for it in values)

    @staticmethod
    def _order(write: tuple[Value, Value]) -> tuple[bool, str, int]:
        place = write[0].detail
        return (
            (place.file.type.bits == 1, place.file.name[::-1], place.first)
            if write[0].op == "place"
            else (True, "~", 0)
        )

    def _assignments(self) -> list[tuple[list[Value], Value]]:
        """The words of one wide value are written together."""
        pending, found = list(self.writes), []
        while pending:
            value, count = bare(pending[0][1]), 1
            following = [bare(it) for _, it in pending[1:]]
            if value.op == "item" and value.detail == 0 and value.args[0].op != "fold" and value.type.bits == 32:
                whole = value.args[0]
                size = whole.detail[1] if whole.op in _ACCESSES else len(whole.detail.expansion)
                if size > 1 and [
                    (it.args[:1] == () or it.args[0] is whole, it.detail) for it in following[: size - 1]
                ] == [(True, at) for at in range(1, size)]:
                    value, count = whole, size
            elif value.op == "convert" and value.args[0].type.bits == 64 and following and following[0].op == "convert":
                upper = following[0].args[0]
                if upper.op == "shr" and upper.args[0] is value.args[0] and upper.args[1].is_constant(32):
                    value, count = value.args[0], 2
            found.append(([target for target, _ in pending[:count]], value))
            del pending[:count]
        return found

    def _memory(self, access: Value) -> str:
        (low, high, offset, *_), (space, count, *_) = access.args, access.detail
        window = self.dialect.window(space, high.detail) if high.op == "const" else ""
        if window or high.is_constant(0):
            terms = [it for it in (offset, low) if not it.is_constant(0)] or [low]
            is_fixed = len(terms) == 1 and terms[0].op == "const"
            address = hex(terms[0].detail) if is_fixed else " + ".join(self.text(it, SUM) for it in terms)
        else:
            address = self.text(Value("join", U64, (low, high)) + offset)
        kind = type_name(access.type) if access.type.bits < 32 else f"b{access.type.bits * count}"
        place = f"{window or (space.name or 'generic').lower().partition('|')[0]}[{address}]"
        return self.dialect.names.get(f"{place}.{kind}") or place + f".{kind}" * (kind != "b32")

    def _register(self, value: Value) -> str:
        """A whole item of memory takes its type in the same way."""
        loads = [it.args[0] for it in (value.args if value.op == "join" else [value]) if it.op == "item"]
        if loads and loads[0].op == "load" and loads[0].detail[1] == len(loads) and loads[0] is loads[-1]:
            is_plain = loads[0].type.bits == 32 and loads[0].args[3].is_constant(1) and loads[0].args[0].op == "const"
            return self._memory(loads[0]).removesuffix(".b64") if is_plain else ""
        return super()._register(value)

    def _spell(self, value: Value) -> Text:
        if value.op != "load":
            return super()._spell(value)
        where = value.args[3]
        return (
            (self._memory(value), ATOM)
            if where.is_constant(1)
            else (f"{self.text(where, COMPARISON)} ? {self._memory(value)} : 0", CHOICE)
        )

    def _when(self, condition: Value, statement: str) -> None:
        if not condition.is_constant(0):
            self.add_line(statement if condition.is_constant(1) else f"if {self.text(condition)}: {statement}")

    def _atomic(self, access: Value) -> None:
        (where, update, old, *rest), place = access.args[3:], self._memory(access)
        variables, operands = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        name = "old" if [it.op for it in self.accesses].count("atomic") == 1 else self.new_name()
        self.names |= {id(access): name, id(old): name} | {
            id(it): self.text(given, ATOM) for it, given in zip(variables, operands, strict=True)
        }
        self.add_line(
            "at once, one lane after the other" + ("" if where.is_constant(1) else f", if {self.text(where)}") + ":"
        )
        self.indent += "    "
        self.add_line(f"{name} = {place}")
        self.results |= {id(bare(update))}
        self.add_line(f"{place} = {self.text(update)}")
        self.indent = self.indent[4:]

    def _transfer(self, transfer: Transfer) -> str:
        flow, _, arguments, each = transfer
        if flow == Flow.JUMP and each is not None:
            return f"go to {self.text(each)}"
        if flow == Flow.BARRIER:
            who = (
                "all threads of the block"
                if arguments[1].is_constant(0)
                else f"{self.text(arguments[1], ATOM)} threads"
            )
            return f"arrive at barrier {self.text(arguments[0], ATOM)}" + f", and wait for {who}" * arguments[
                2
            ].is_constant(1)
        if flow == Flow.BRANCH:
            return (
                f"go to {arguments[0].detail:#x}"
                if any(isinstance(it, CodeAddress) for it in self.trace.operands)
                else "repeat this step"
            )
        if flow in (Flow.REJOIN, Flow.MEET):
            members = arguments[0] if each is None else each.args[0] if each.op == "convert" else each
            return "wait for the lanes in " + (
                f"{members.detail % 2**32:#x}" if members.op == "const" else self.text(members)
            )
        return {Flow.EXIT: "end", Flow.YIELD: "let others run first"}.get(flow) or f"fault: {self.trace.trap_message}"

    def write(self) -> None:
        is_masked = self.guard.op == "lanes_of"
        if not self.guard.is_constant(1):
            self.add_line(
                f"in the lanes of {self.text(self.guard).removesuffix('[lane]')}:"
                if is_masked
                else f"if {self.text(self.guard)}:"
            )
            self.indent = "    "
        start = len(self.lines)
        for access in self.accesses:
            if access.op == "atomic":
                self._atomic(access)
            elif access.op == "store":
                items = access.args[4:]
                self._when(
                    access.args[3],
                    f"{self._memory(access)} = {self.text(items[0]) if len(items) == 1 else self.argument(items)}",
                )
        texts = []
        for targets, value in self.assignments:
            is_float = value.op == "view" and value.args[0].type.kind == "f"
            text = self.text(value.args[0] if is_float else value)
            texts.append(
                (
                    (self.span(targets) or self.text(targets[0])) + f".{value.args[0].type}"
                    if is_float
                    else self.span(targets) or self.text(targets[0]),
                    text,
                )
            )
        for target, text in texts:
            self.add_line(f"{target} = {text}")
        if self.trace.fence:
            self.add_line("order this thread's earlier accesses before its later ones")
        if self.transfer:
            self._when(self.transfer.lanes, self._transfer(self.transfer))
        if len(self.lines) == start:
            self.lines.clear()
        if any(
            target.partition(".")[0]
            in text.replace(".", " ").replace(",", " ").replace("(", " ").replace(")", " ").split()
            for at, (target, _) in enumerate(texts)
            for _, text in texts[at + 1 :]
        ):
            self.notes["all sources are read before any result is written"] = None


def pseudocode(traces: Sequence[Trace], dialect: Dialect) -> Pseudocode:
    lines, notes, count = list[str](), dict[str, None](), 0
    for trace in traces[: 2 if len(traces) > _MOST_STEPS else None]:
        (writer := _Writer(trace, dialect, count)).write()
        lines += ["then:"] * bool(lines and writer.lines) + writer.lines
        notes, count = notes | writer.notes, writer.count
    lines += [f"and so on, in {len(traces) - 1} steps"] * (len(traces) > _MOST_STEPS)
    return Pseudocode(lines or ["no register and no memory changes"], list(notes))
