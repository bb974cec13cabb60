"""Breakpoints and watches."""

import itertools

import numpy as np

from lanestep.core.errors import Error, LaunchError, ParseError
from lanestep.core.types import Array
from lanestep.debugger.code import Code
from lanestep.debugger.conditions import break_handler
from lanestep.debugger.places import MemoryPlace, Place
from lanestep.debugger.scope import Scope
from lanestep.debugger.stops import Point
from lanestep.engine.layout import MAX_WATCHES
from lanestep.engine.timeline import Triggers

MAX_WATCHED_BYTES = 4096


class Points:
    def __init__(self, scope: Scope, code: Code) -> None:
        self.scope, self.code = scope, code
        self.all: dict[int, Point] = {}
        self._numbers = itertools.count(1)
        self._places: dict[int, Place] = {}
        self._olds: dict[int, Array] = {}
        self._handlers: dict[tuple[str, ...], int] = {}

    def numbered(self, number: int) -> Point:
        if number not in self.all:
            raise LaunchError(f"there is no breakpoint or watch {number}")
        return self.all[number]

    def _add(self, text: str, condition: str, addresses: list[int]) -> Point:
        try:
            self._holds(condition, np.ones(self.scope.runner.state.wave_size, bool))
        except ParseError as error:
            if not error.message.startswith(("cannot evaluate", "division")):  # those may be for now alone
                raise
        number = next(self._numbers)
        self.all[number] = Point(number, text, condition, addresses)
        return self.all[number]

    def add_break(self, place: str, condition: str) -> Point:
        point = self._add(place, condition, self.code.resolve(place))
        self.triggers()
        return point

    def add_watch(self, text: str, condition: str) -> Point:
        place = self.scope.place(text)
        segments = [*self.triggers().watched, *place.segments]
        if len(segments) > MAX_WATCHES or sum(map(len, segments)) > MAX_WATCHED_BYTES:
            raise LaunchError(
                f"at most {MAX_WATCHES} registers or arrays, of {MAX_WATCHED_BYTES:,} bytes in all, can be watched"
            )
        point = self._add(text, condition, [])
        self._places[point.number] = place
        return point

    @property
    def _watches(self) -> dict[int, Place]:
        return {number: it for number, it in self._places.items() if number in self.all and self.all[number].is_enabled}

    def triggers(self) -> Triggers:
        conditions: dict[int, tuple[str, ...]] = {}
        for point in self.all.values():
            for index in (self.code.indices[it] for it in point.addresses if point.is_enabled):
                conditions[index] = (*conditions.get(index, ()), point.condition)
        for texts in {*conditions.values()} - {*self._handlers}:
            self._handlers[texts] = break_handler(self.scope, list(texts))
        watched = [segment for place in self._watches.values() for segment in place.segments]
        return Triggers({index: self._handlers[texts] for index, texts in conditions.items()}, watched)

    def _holds(self, condition: str, active: Array) -> list[int] | None:
        """The lanes in which it does; no lanes if it is not about them."""
        truth = np.asarray(self.scope.evaluate(condition or "1")) != 0
        if truth.shape not in ((), active.shape):
            raise ParseError("a condition must be one number, or one for each lane; any() and all() take arrays")
        return ((truth & active).nonzero()[0].tolist() or None) if truth.ndim else [] if truth else None

    def _fires(self, point: Point, active: Array) -> str | None:
        """A remark, if it does."""
        try:
            lanes = self._holds(point.condition, active)
        except Error as error:
            return f"; its condition failed: {error.message}"
        if lanes is None:
            return None
        lanes = lanes or active.nonzero()[0].tolist()
        self.scope.lane = lanes[0] if lanes and self.scope.lane not in lanes else self.scope.lane
        point.hits += 1
        if point.is_temporary:
            del self.all[point.number]
        return ""

    def hit(self, address: int, active: Array) -> str:
        for point in [it for it in self.all.values() if it.is_enabled and address in it.addresses]:
            if (remark := self._fires(point, active)) is not None:
                return f"breakpoint {point.number}{remark}"
        return ""

    def remember(self) -> None:
        self._olds = {number: place.read().copy() for number, place in self._watches.items()}

    def change(self, segment: int) -> str:
        """In words. `segment` counts from 1."""
        number, place = [item for item in self._watches.items() for _ in item[1].segments][segment - 1]
        point, old, new = self.all[number], self._olds[number], place.read()
        different = np.argwhere(np.atleast_1d((old != new) & ((old == old) | (new == new)))).tolist()
        if not different or (remark := self._fires(point, np.ones(self.scope.runner.state.wave_size, bool))) is None:
            return ""
        at, where = tuple(different[0]), ""
        if new.ndim:
            where = f" at {list(at)}" if isinstance(place, MemoryPlace) else f" in lane {at[0]}"
        more = f", and in {len(different) - 1} more" * (len(different) > 1)
        values = f"from {np.atleast_1d(old)[at]} to {np.atleast_1d(new)[at]}"
        return f"watch {number}: {point.text} has changed {values}{where}{more}{remark}"
