"""Follow each instruction's registers along every path, until its work on them is sure to be over."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from lanestep.targets.nvidia.encoding.codec import SassInstruction
from lanestep.targets.nvidia.encoding.control import NO_SCOREBOARD
from lanestep.targets.nvidia.hazards.timing import ample_gap, scoreboards_needed
from lanestep.targets.nvidia.hazards.usage import Register, Usage, successors, usage_of

Gap = Callable[[SassInstruction, SassInstruction, Register], int]


class Hazard(NamedTuple):
    kind: Literal["stall", "result", "source"]  # too few cycles; a result not waited for; a source overwritten too soon
    producer: int
    consumer: int
    register: Register
    cycles_missing: int = 0


class Code:
    """Instructions by index; None stands for a word that is none."""

    def __init__(self, instructions: Sequence[SassInstruction | None]) -> None:
        self.instructions = instructions
        self.usages = [usage_of(found) if found else Usage((), (), frozenset(), frozenset()) for found in instructions]
        self.successors = [successors(instructions, index) for index in range(len(instructions))]


def _waits(instruction: SassInstruction) -> int:
    """DEPBAR.LE lets some work stay outstanding; which is not followed, so it counts as a whole wait."""
    mask = instruction.control.wait
    if instruction.mnemonic == "DEPBAR":
        mask |= sum({1 << int(digit) for operand in instruction.operands for digit in operand.name if digit.isdigit()})
    return mask


def _scoreboard(number: int) -> int:
    return 0 if number == NO_SCOREBOARD else 1 << number


def _may_share_lanes(a: SassInstruction, b: SassInstruction) -> bool:
    return not (a.guard and b.guard) or a.guard == b.guard


def _too_soon(code: Code, index: int, producer: SassInstruction, gap: Gap) -> Iterator[Hazard]:
    written, horizon = code.usages[index].writes, ample_gap(producer)
    pending = [(following, producer.control.stall, written) for following in code.successors[index]]
    seen = set()
    while pending:
        at, elapsed, registers = state = pending.pop()
        consumer = code.instructions[at]
        if elapsed >= horizon or not registers or consumer is None or state in seen:
            continue
        seen.add(state)
        usage = code.usages[at]
        # An instruction without a meaning may touch more registers than it spells.
        unknown = (code.usages[index].missing or usage.missing) and consumer.mnemonic != "NOP"
        for register in sorted(registers if unknown else registers & (usage.reads | usage.writes)):
            yield Hazard("stall", index, at, register, gap(producer, consumer, register) - elapsed)
        elapsed += max(consumer.control.stall, 1)
        pending += [(following, elapsed, registers - usage.writes) for following in code.successors[at]]


def _not_waited_for(
    code: Code, index: int, producer: SassInstruction, kind: Literal["result", "source"]
) -> Iterator[Hazard]:
    """Work without a scoreboard of its own is covered by a later one's: a unit finishes its work in order."""

    def covering(instruction: SassInstruction) -> int:
        control = instruction.control
        return _scoreboard(control.write) | (_scoreboard(control.read) if kind == "source" else 0)

    usage = code.usages[index]
    registers = usage.writes if kind == "result" else usage.reads
    if kind == "source" or producer.mnemonic == "ATOM":  # its predicate only tells the address space, and comes at once
        registers = frozenset(found for found in registers if found[0] == "R")
    pending = [(following, covering(producer)) for following in code.successors[index]] if registers else []
    seen = set()
    while pending:
        at, scoreboards = state = pending.pop()
        consumer = code.instructions[at]
        if consumer is None or state in seen or _waits(consumer) & scoreboards:
            continue
        seen.add(state)
        is_slow = any(scoreboards_needed(consumer))
        reads, writes = code.usages[at].reads if kind == "result" else frozenset(), code.usages[at].writes
        touched = registers & (reads if is_slow else reads | writes)
        if touched and _may_share_lanes(producer, consumer):
            yield Hazard(kind, index, at, min(touched))
            continue
        if is_slow and (not covering(producer) or consumer.mnemonic == producer.mnemonic or kind == "source"):
            scoreboards |= covering(consumer)
        pending += [(following, scoreboards) for following in code.successors[at]]


def find_hazards(code: Code, gap: Gap) -> Iterator[Hazard]:
    for index, producer in enumerate(code.instructions):
        if producer is None:
            continue
        writes_late, reads_late = scoreboards_needed(producer)
        if writes_late:
            yield from _not_waited_for(code, index, producer, "result")
        else:
            yield from (hazard for hazard in _too_soon(code, index, producer, gap) if hazard.cycles_missing > 0)
        if reads_late:
            yield from _not_waited_for(code, index, producer, "source")
