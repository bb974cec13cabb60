"""Choose the registers for one copy of a statement: the compiler's own where that is safe, else free ones,
with moves.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanestep.core.errors import UnsupportedError
from lanestep.core.symbols import NamedRegisters
from lanestep.targets.nvidia.editing import EditableInstruction
from lanestep.targets.nvidia.encoding.operands import NARROW_URZ, PT, RZ
from lanestep.targets.nvidia.machine import SPARE_REGISTERS
from lanestep.targets.nvidia.splicing.statements import Statement
from lanestep.targets.nvidia.timing.facts import FIRST, register_name
from lanestep.targets.nvidia.timing.graph import Graph

_REGISTER = re.compile(r"(?<![\w.])(U?[RP])(\d+)\b")
_ROOM = {"R": range(2, RZ - SPARE_REGISTERS), "P": range(PT), "UR": range(4, NARROW_URZ), "UP": range(PT)}


class Site(NamedTuple):
    statement: Statement
    indices: list[int]  # of its markers


def unsafe(statement: Statement, reason: str) -> UnsupportedError:
    return UnsupportedError(f"this inline SASS cannot be put in safely: {reason}", statement.where)


def _span(block: NamedRegisters) -> range:
    first = FIRST[block.file] + block.first
    return range(first, first + block.width * (block.length or 1))


class Splice:
    def __init__(
        self,
        site: Site,
        code: Sequence[EditableInstruction],
        graph: Graph,
        live: Sequence[int],
        used: int,
        uniforms: dict[object, int],
    ) -> None:
        """`uniforms` has those that the kernel's statements were given so far."""
        self.statement, self.code, self.facts, self.live = site.statement, code, graph.facts, live
        count, (first, *_), last = len(site.statement.inputs), site.indices, site.indices[-1]
        self.at = site.indices[count]
        self.inputs = list(zip(site.statement.inputs, site.indices, strict=False))
        self.outputs = list(zip(site.statement.outputs, site.indices[count + 1 :], strict=True))
        self.guard = code[self.at].guard
        guard = self.facts[self.at].guard
        if any(code[it].guard != self.guard for it in site.indices) or (
            guard and self.changes(first, last) >> guard // 2 & 1
        ):
            raise unsafe(self.statement, "the compiler has put its operands under different conditions")
        self.taken = self.touches(first, last + 1) | live[first]
        for index in range(first, last + 2):
            self.taken |= live[min(index, len(live) - 1)]
        self.places: dict[int, int] = {}
        for block in sorted(self.statement.blocks, key=lambda it: -len(_span(it))):
            start = self.uniform(block, used, uniforms) if block.file[0] == "U" else self.own_register(block)
            start = self.free(block.file, len(_span(block))) if start is None else start
            self.places |= {number: start + at for at, number in enumerate(_span(block))}

    def changes(self, start: int, stop: int) -> int:
        return sum({1 << at for it in self.facts[start:stop] for at in it.write_ports})

    def touches(self, start: int, stop: int) -> int:
        return self.changes(start, stop) | sum({1 << at for it in self.facts[start:stop] for at in it.read_ports})

    def value_at(self, index: int) -> str:
        """The register that a marker stores or loads."""
        return self.code[index].operands[0 if index > self.at else -1]

    def own_register(self, block: NamedRegisters) -> int | None:
        """That of the compiler, if nothing else needs it in between."""
        span = _span(block)
        read, written = (
            {it.register: at for it, at in some if it.register in span} for some in (self.inputs, self.outputs)
        )
        values = [self.value_at((written or read)[it]) for it in span if it in (written or read)]
        if block.file != "R" or len(values) != len(span) or not all(re.fullmatch(r"R\d+", it) for it in values):
            return None
        start = int(values[0][1:])
        mask = (1 << len(span)) - 1 << start
        if start % len(span) or values != [f"R{start + at}" for at in range(len(span))]:
            return None
        if not written:
            outputs = {self.value_at(at) for _, at in self.outputs}
            # One instruction reads all that it needs before it writes.
            is_overwritten = bool(outputs & {*values}) and len(self.statement.lines) > 1
            return None if self.changes(min(read.values()), self.at) & mask or is_overwritten else start
        markers = {at for _, at in self.outputs}
        between = [self.facts[it] for it in range(self.at + 1, max(written.values())) if it not in markers]
        is_shared = sum(self.value_at(at) in values for at in markers) > len(span)
        if is_shared or any((it.reads | it.writes) & mask for it in between):
            return None
        stays = all(self.value_at(at) == values[number - span[0]] for number, at in read.items())
        return start if stays and not self.changes(min(read.values(), default=self.at), self.at) & mask else None

    def free(self, file: str, length: int) -> int:
        alignment = min(1 << length.bit_length() - 1, 4) if "R" in file else 1
        for number in _ROOM[file]:
            mask = (1 << length) - 1 << FIRST[file] + number
            if number % alignment == 0 and number + length <= _ROOM[file].stop and not self.taken & mask:
                self.taken |= mask
                return FIRST[file] + number
        raise unsafe(self.statement, f"no {'predicate' if 'P' in file else 'register'} is free here")

    def uniform(self, block: NamedRegisters, used: int, uniforms: dict[object, int]) -> int:
        """One that the kernel never uses, since lanes that are elsewhere share it."""
        is_descriptor = bool(self.statement.prologue) and block is self.statement.blocks[-1]
        key = "descriptor" if is_descriptor else (self.at, block)
        if key not in uniforms:
            self.taken |= used >> FIRST["UR"] << FIRST["UR"] & ~(0xFF << FIRST["P"]) | uniforms.get("all", 0)
            uniforms[key] = self.free(block.file, len(_span(block)))
            uniforms["all"] = uniforms.get("all", 0) | (1 << len(_span(block))) - 1 << uniforms[key]
        return uniforms[key]

    def renamed(self, line: str) -> str:
        return _REGISTER.sub(lambda it: register_name(self.places[FIRST[it[1]] + int(it[2])]), line)

    def body(self, prefix: str, barrier: int | None) -> Iterator[str]:
        lines = [self.renamed(it).replace(".L_", prefix) for it in self.statement.lines]
        if not self.statement.has_branches and not (self.guard and any(it.startswith("@") for it in lines)):
            yield from (f"@{self.guard} {it}" if self.guard else it for it in lines)
            return
        # The compiler counts on all lanes being together afterwards.
        if barrier is None:
            raise unsafe(self.statement, "no convergence barrier is free")
        yield f"BSSY B{barrier}, `({prefix}joined)"
        if self.guard:
            yield f"@{self.guard[1:] if self.guard[0] == '!' else '!' + self.guard} BRA `({prefix}skipped)"
        yield from (*lines, f"{prefix}skipped:", f"BSYNC B{barrier}", f"{prefix}joined:")

    def replacements(self, prefix: str, barrier: int | None) -> list[tuple[int, list[str]]]:
        """For each marker, in order."""
        found, guard = [], f"@{self.guard} " * bool(self.guard)
        for binding, index in self.inputs:
            ours, theirs = register_name(self.places[binding.register]), self.value_at(index)
            move = f"ISETP.NE.AND {ours}, PT, {theirs}, RZ, PT" if ours[0] == "P" else f"MOV {ours}, {theirs}"
            found.append((index, [move] * (ours != theirs)))
        found.append((self.at, list(self.body(prefix, barrier))))
        for binding, index in self.outputs:
            ours, theirs = register_name(self.places[binding.register]), self.value_at(index)
            move = f"SEL {theirs}, RZ, 0x1, !{ours}" if ours[0] == "P" else f"MOV {theirs}, {ours}"
            found.append((index, [guard + move] * (theirs not in (ours, "RZ"))))
        return found
