"""Control flow by masks.

Each block has a mask of the lanes that wait for it. A wave passes over the blocks in order, runs each for its lanes,
and goes round a loop until none waits at its head. So lanes meet again as early as they can.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lanestep.core.errors import UnsupportedError
from lanestep.engine.memory import CODE_WINDOW
from lanestep.lanes.functions import ACTIVE, PRESENT, ballot, lanes_of
from lanestep.lanes.trace import RegisterFile, Registers
from lanestep.lanes.values import TRUE, U64, Value
from lanestep.targets.portable.cells import EXEC, Work
from lanestep.targets.portable.emitter import Emitter

ALIGNMENT, MOST_NESTING = 4, 100
_MASKS = RegisterFile("waiting", 1 << 24, U64, uniform=True, zeroed=True)


class LoopEnd(NamedTuple):
    head: int


def _reverse_postorder(entry: int, successors: Mapping[int, Sequence[int]]) -> list[int]:
    seen, done, path = {entry}, [], [(entry, [*successors[entry]])]
    while path:
        left = path[-1][1]
        if not left:
            done.append(path.pop()[0])
        elif (following := left.pop()) not in seen:
            seen.add(following)
            path.append((following, [*successors[following]]))
    return done[::-1]


def block_order(entry: int, successors: Mapping[int, Sequence[int]]) -> list[int | LoopEnd]:
    """The blocks that can be reached, such that an edge goes forward, or to the head of a loop that it lies in."""
    blocks, before = _reverse_postorder(entry, successors), dict[int, list[int]]()
    for block in blocks:
        for following in successors[block]:
            before.setdefault(following, []).append(block)

    def ordered(blocks: list[int], depth: int) -> Iterator[int | LoopEnd]:
        if depth > MOST_NESTING:
            raise UnsupportedError(f"loops may nest at most {MOST_NESTING} deep")
        left = {block: at for at, block in enumerate(blocks)}
        for head in (it for it in blocks if it in left):
            body, pending = dict[int, int](), [head]
            while pending:
                if (block := pending.pop()) in left:
                    body[block] = left.pop(block)
                    pending += before.get(block, ())
            yield head
            if len(body) > 1 or head in successors[head]:
                yield from ordered(sorted(body, key=body.__getitem__)[1:], depth + 1)
                yield LoopEnd(head)

    return [*ordered(blocks, 0)]


class Flow:
    """The steps between the blocks belong to no instruction, and have addresses from `start` on."""

    def __init__(self, emitter: Emitter, start: int) -> None:
        self.emitter, self._start = emitter, start
        self._places, self._masks, self._count = dict[Hashable, int](), dict[Hashable, int](), 0
        self._blocks: dict[Hashable, int] = {}
        self.near: dict[int, int] = {}  # for each of those addresses, that of the instruction before

    @property
    def end(self) -> int:
        return self._start + ALIGNMENT * len(self._places)

    def _place(self, key: Hashable) -> int:
        return self._places.setdefault(key, self.end)

    def mask(self, key: Hashable) -> Registers:
        return Registers(_MASKS, self._masks.setdefault(key, len(self._masks)))

    def between(self, key: Hashable) -> None:
        """The next steps belong to no instruction."""
        self.near[self._place(key)] = self.near.get(self.emitter.address, self.emitter.address)
        self.emitter.begin(self._place(key))

    @contextmanager
    def _marker(self, *keys: Hashable) -> Iterator[Work]:
        """A block without lanes is skipped up to the next of these."""
        self.between(self._count)
        self._blocks |= dict.fromkeys(keys, self._place(self._count))
        self._count += 1
        with self.emitter.step(is_masked=False) as work:
            yield work

    def start(self) -> None:
        with self._marker() as work:
            work.write(EXEC, [ballot(PRESENT)])

    def enter(self, block: Hashable) -> None:
        with self._marker(block) as work:
            (lanes,) = work.read(self.mask(block))
            work.write(EXEC, [lanes])
            work.write(self.mask(block), [lanes & 0])
            work.branch(self._place(self._count), lanes == 0)

    def send(self, *choices: Hashable, condition: Callable[[Work], Value] = lambda work: TRUE) -> None:
        """The lanes in which the condition holds go to the first block, and the others to the second, if any."""
        with self.emitter.step() as work:
            holds = TRUE if choices[1:] == choices[:1] else condition(work)
            for block, goes in zip(dict.fromkeys(choices), (holds, ~holds), strict=False):
                work.write(self.mask(block), [work.read(self.mask(block))[0] | ballot(goes & ACTIVE)])

    def end_loop(self, head: Hashable) -> None:
        with self._marker() as work:
            work.branch(self._blocks[head], work.read(self.mask(head))[0] != 0)

    def begin_routine(self, routine: Hashable) -> None:
        self.between(("routine", routine))
        with self.emitter.step(is_masked=False):
            pass

    def call(self, routine: Hashable, first_block: Hashable) -> None:
        """No routine may call itself, so each has one place for where to return to."""
        back = ("after", self._count)
        with self.emitter.step(is_masked=False) as work:
            for block in (first_block, back):
                work.write(self.mask(block), work.read(EXEC))
            work.write(self.mask(("return", routine)), [work.immediate(self._place(self._count)).to(U64)])
            work.branch(self._place(("routine", routine)))
        self.enter(back)

    def end_routine(self, routine: Hashable) -> None:
        with self._marker() as work:
            work.jump(work.read(self.mask(("return", routine)))[0] + CODE_WINDOW)

    def stop(self) -> None:
        with self._marker() as work:
            work.exit()

    def barrier(self, is_checked: bool) -> None:
        if is_checked:
            with self.emitter.step(is_masked=False) as work:
                is_away = ~lanes_of(work.read(EXEC)[0])
                work.trap("the barrier is reached by part of the block, and this thread is elsewhere", is_away)
        with self.emitter.step(is_masked=False) as work:
            work.barrier(work.immediate(0), work.immediate(0))
