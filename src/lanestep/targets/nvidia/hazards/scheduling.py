"""Choose the control codes that were left out: scoreboards, waits, stalls, yields and reuse flags.

The instructions stay in their order.
"""

from collections.abc import Iterator, Sequence

from lanestep.targets.nvidia.encoding import control
from lanestep.targets.nvidia.encoding.control import (
    MAX_STALL,
    MAX_STALL_WITHOUT_YIELD,
    NO_SCOREBOARD,
    SCOREBOARDS,
    Control,
)
from lanestep.targets.nvidia.hazards.allocation import GROUP_ENDS, allocate, is_silent
from lanestep.targets.nvidia.hazards.gaps import GapFinder
from lanestep.targets.nvidia.hazards.reuse import useful_flags
from lanestep.targets.nvidia.hazards.scoreboards import SET_TO_WAIT, Tracker, Work, bit
from lanestep.targets.nvidia.timing.facts import UNKNOWN_WORD, Facts
from lanestep.targets.nvidia.timing.graph import Graph, cycles_of
from lanestep.targets.nvidia.timing.model import SPACING_HORIZON, Model, load_model
from lanestep.targets.nvidia.timing.units import WARPGROUP

ALL_SCOREBOARDS = (1 << SCOREBOARDS) - 1
_YIELDING_STALL = 3  # from here on, other warps may as well run
# These act on all that came before, whatever its registers.
_ORDERING = frozenset(
    (
        "MEMBAR",
        "FENCE",
        "CCTL",
        "ERRBAR",
        "CGAERRBAR",
        "USETMAXREG",
        "USETSHMSZ",
        "WARPGROUP",
        "ARRIVES",
        "BPT",
        *WARPGROUP,
    )
)


def safest_control(facts: Facts, model: Model) -> Control:
    """For an instruction alone: wait for everything before, and give everything after as long as one
    instruction can.
    """
    write, read = 0 if model.writes_late(facts) else NO_SCOREBOARD, 1 if model.reads_late(facts) else NO_SCOREBOARD
    return Control(MAX_STALL, True, write, read, ALL_SCOREBOARDS)


class Scheduler:
    def __init__(self, graph: Graph, automatic: Sequence[bool], repairs: bool) -> None:
        """With `repairs`, the other control codes are a compiler's, and may be changed for the sake of
        automatic ones.
        """
        self.graph, self.automatic, self.repairs, self.model = graph, automatic, repairs, load_model(graph.table.arch)
        self.controls = [
            Control(self.model.usual_stall(facts, following)) if is_ours else given
            for facts, following, given, is_ours in zip(
                graph.facts, [*graph.facts[1:], UNKNOWN_WORD], graph.controls, automatic, strict=True
            )
        ]
        self.stalls = [cycles_of(facts, it.stall) for facts, it in zip(graph.facts, self.controls, strict=True)]
        self.tracker = Tracker(graph, self.model, self.controls, automatic)
        self.wanting_nops: set[int] = set()  # a NOP must come before each of these

    def chain(self, index: int, start: int) -> Iterator[int]:
        """Back from `index` to `start`, as far as there is just one way."""
        for _ in self.stalls:
            yield index
            if index == start or len(ways := self.graph.predecessors[index]) != 1:
                return
            index = ways[0]

    def add_wait(self, index: int, scoreboards: int) -> None:
        self.controls[index] = self.controls[index]._replace(wait=self.controls[index].wait | scoreboards)

    def wait_before(self, index: int, scoreboards: int, producer: int, is_ours: bool) -> None:
        if self.controls[index].wait & scoreboards == scoreboards:
            return
        between = (at for at in self.chain(index, producer) if at != producer)
        helper = next((at for at in between if self.automatic[at]), None)
        if self.automatic[index] or (self.repairs and is_ours):
            self.add_wait(index, scoreboards)
        elif helper is not None:
            self.add_wait(helper, scoreboards)
        elif is_ours:
            self.wanting_nops.add(index)

    def resolve(self, index: int, work: Work, registers: int) -> None:
        scoreboard = bit(work.own) or work.covering & -work.covering
        if self.automatic[index]:
            self.add_wait(index, scoreboard)
        elif scoreboard:
            self.wait_before(index, scoreboard, self.tracker.origin(index, work, registers), work.is_automatic)

    def choose_waits(self) -> None:
        graph, kept = self.graph, allocate(self.tracker, self.model, self.automatic)
        for index, facts in enumerate(graph.facts):
            leaves = (
                facts.mnemonic in ("CALL", "RET", "BRX", "BRXU", "JMP", "JMX", "JMXU") and graph.targets[index] is None
            )
            if self.automatic[index] and (leaves or facts.mnemonic in _ORDERING or not facts.is_known):
                self.add_wait(index, ALL_SCOREBOARDS & ~kept)
            if (
                self.automatic[index]
                and facts.mnemonic not in GROUP_ENDS
                and (is_silent(graph, self.model, index) or not facts.is_known)
            ):
                for following in graph.successors[index]:
                    self.wait_before(
                        following, bit(self.controls[index].write) | bit(self.controls[index].read), index, True
                    )
        self.tracker.run(self.resolve)

    def lengthen(self, index: int, through: int, start: int, cycles: int, is_ours: bool) -> None:
        """Put more cycles between `start` and `index`, on the way through the instruction before that."""
        chain = list(self.chain(through, start))
        for at in [*(at for at in chain if self.automatic[at]), *(chain if self.repairs and is_ours else ())]:
            more = max(min(cycles, MAX_STALL - self.stalls[at]), 0)
            self.stalls[at], cycles = self.stalls[at] + more, cycles - more
        if cycles > 0 and (is_ours or any(self.automatic[at] for at in chain)):
            self.wanting_nops.add(index)

    def keep_gaps(self, finder: GapFinder, index: int, skipping: int | None) -> None:
        """The longest first, since that may settle the others."""
        given: dict[int, int] = {}
        for found in sorted(finder.too_soon(index, skipping), key=lambda it: it.elapsed - it.gap.safe):
            is_ours = self.automatic[index] or self.automatic[found.earlier]
            wanted = (found.gap.safe if is_ours else found.gap.least) - found.elapsed
            if wanted > 0 and found.through not in given:
                given[found.through] = wanted
                before = self.stalls[found.through]
                self.lengthen(index, found.through, found.earlier, wanted, is_ours)
                if self.stalls[found.through] - before < wanted and index not in self.wanting_nops and is_ours:
                    return self.keep_gaps(finder, index, skipping)  # some went to earlier instructions

    def space_out(self, index: int, issued: dict[str, int], now: int) -> None:
        """As the compiler does, wait here for a busy unit, so that the scheduler may pick another warp."""
        unit, spacing = self.graph.facts[index].unit, self.model.spacing
        due = max((then + spacing[other].get(unit, 1) for other, then in issued.items() if other in spacing), default=0)
        if self.automatic[index - 1] and due > now and self.stalls[index - 1] < MAX_STALL:
            self.stalls[index - 1] = min(self.stalls[index - 1] + due - now, MAX_STALL)

    def choose_stalls(self) -> None:
        graph, stalls, finder = self.graph, self.stalls, GapFinder(self.graph, self.model, self.stalls)
        issued: dict[str, int] = {}
        last = 0
        for index, facts in enumerate(graph.facts):
            for before in graph.predecessors[index]:
                earlier, is_ours = self.controls[before], self.automatic[index] or self.automatic[before]
                is_unsure = not (facts.is_known and graph.facts[before].is_known) and self.automatic[before]
                waits_at_once = self.controls[index].wait & (bit(earlier.write) | bit(earlier.read))
                least = MAX_STALL if is_unsure else SET_TO_WAIT * bool(waits_at_once)
                if is_ours and stalls[before] < least:
                    self.lengthen(index, before, before, least - stalls[before], is_ours)
            self.keep_gaps(finder, index, skipping=index)
            if index - 1 in graph.predecessors[index]:
                self.space_out(index, issued, last + stalls[index - 1])
                last += stalls[index - 1]
                issued = {unit: then for unit, then in issued.items() if last - then < SPACING_HORIZON}
            else:
                issued = {}
            issued[facts.unit] = last
        for index in self._after_back_edges(finder.horizon):
            self.keep_gaps(finder, index, None)

    def _after_back_edges(self, horizon: int) -> list[int]:
        """Where a dependence may come from further down."""
        graph = self.graph
        pending = [(index, 0) for index, ways in enumerate(graph.predecessors) if any(way >= index for way in ways)]
        nearest: dict[int, int] = {}
        while pending:
            index, elapsed = pending.pop()
            if elapsed < nearest.get(index, horizon):
                nearest[index] = elapsed
                pending += [(following, elapsed + self.stalls[index]) for following in graph.successors[index]]
        return sorted(nearest)

    def word(self, index: int) -> int:
        graph, stall, given = self.graph, self.stalls[index], self.controls[index]
        word, flags = graph.words[index] & ~control.MASK, 0
        stall = given.stall if stall == cycles_of(graph.facts[index], given.stall) else stall
        if not self.automatic[index]:
            yields = given.yields or stall > MAX_STALL_WITHOUT_YIELD
            # A new line could change a register that is cached.
            loses_flags = yields != given.yields or (self.repairs and any(self.automatic[index + 1 : index + 2]))
            return (word & ~control.REUSE_MASK if loses_flags else word) | given._replace(
                stall=stall, yields=yields
            ).bits
        yields = not 0 < stall < _YIELDING_STALL
        if not yields and graph.successors[index] == [index + 1] and graph.predecessors[index + 1] == [index]:
            is_fixed = not (self.tracker.late[index] or self.tracker.late[index + 1] or self.controls[index + 1].wait)
            flags = useful_flags(graph.facts[index], graph.facts[index + 1]) * is_fixed
            if flags and graph.table.form_of(word & ~control.REUSE_MASK | flags | Control(1, False).bits) is None:
                flags = 0  # some modifiers rule them out
        return word & ~control.REUSE_MASK | flags | given._replace(stall=stall, yields=yields).bits

    def run(self) -> list[int]:
        """The words. They are right only if no instruction is left `wanting_nops`."""
        self.choose_waits()
        self.choose_stalls()
        return [self.word(index) for index in range(len(self.stalls))]
