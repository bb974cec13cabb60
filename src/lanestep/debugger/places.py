"""Registers and memory, as things to read, write and watch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanestep.core.errors import ParseError
from lanestep.core.types import TYPES, Array, ScalarType
from lanestep.engine.worker import BlockRunner
from lanestep.lanes.trace import Registers
from lanestep.lanes.values import BOOL


def _stored(type: ScalarType, values: Any) -> Array:
    """Integers wrap."""
    values = np.asarray(values)
    if type.is_float:
        return type.store(values)
    if values.dtype.kind == "f":
        raise ParseError(f"{type.name} holds whole numbers; name it with .f32 to store a float")
    return (
        (np.asarray(values, object) % 2 ** (8 * type.size)).astype(f"u{type.size}").view(type.dtype)
        if values.ndim
        else _stored(type, [values.item()])
    )


class RegisterPlace(NamedTuple):
    runner: BlockRunner
    wave: int
    registers: Registers
    type: ScalarType | None = None  # None for the register's own
    lane: int | None = None
    offsets: tuple[int, ...] = ()  # of a region's elements, in bytes

    @property
    def _bytes(self) -> Array:
        """Of a file of bytes: for each element, their indices."""
        offsets = self.offsets or range(0, len(self._data), self._type.size)
        indices: Array = np.add.outer(offsets, np.arange(self._type.size))
        if self.lane is not None and self.lane >= len(indices):
            raise ParseError(f"this has just {len(indices)} elements")
        return indices if self.lane is None else indices[self.lane : self.lane + 1]

    @property
    def _data(self) -> Array:
        return self.runner.registers_of(self.wave)[self.runner.program.registers.span(self.registers)]

    @property
    def _rows(self) -> Array:
        """One for each register."""
        rows = self._data.view(f"u{self.registers.file.type.bits // 8}").reshape(self.registers.length, -1)
        return rows if self.lane is None or self.registers.file.uniform else rows[:, self.lane : self.lane + 1]

    @property
    def _type(self) -> ScalarType:
        bits = self.registers.file.type.bits * (1 if self.registers.file.width else self.registers.length)
        return self.type or TYPES["u64" if bits == 64 else "i32"]

    @property
    def is_one(self) -> bool:
        return self.registers.file.uniform or self.lane is not None or len(self.offsets) == 1

    @property
    def segments(self) -> Sequence[Array]:
        if self.registers.file.width:
            return [self._data[self._bytes.min() : self._bytes.max() + 1]]
        return [self._data] if self.registers.file.type == BOOL else [row.view(np.uint8) for row in self._rows]

    def read(self) -> Array:
        """A value for each lane, or just one."""
        if self.registers.file.type == BOOL:
            values = np.unpackbits(self._data, bitorder="little")[: self.runner.state.wave_size].astype(bool)
            return np.asarray(values[self.lane or 0]) if self.is_one else values
        rows = self._data[self._bytes] if self.registers.file.width else self._rows.T.copy()
        lanes = rows.view(self._type.dtype)[:, 0]
        return self._type.numbers(lanes).reshape(() if self.is_one else -1)

    def write(self, values: Any, active: Array) -> None:
        lanes = np.ones(1, bool) if self.is_one else active
        if self.registers.file.type == BOOL:
            bits = np.unpackbits(self._data, bitorder="little")
            chosen = (
                slice(None) if self.registers.file.uniform else active.nonzero()[0] if self.lane is None else self.lane
            )
            bits[chosen] = (
                np.asarray(values) != 0 if self.is_one else np.broadcast_to(values, active.shape)[active] != 0
            )
            self._data[:] = np.packbits(bits, bitorder="little")
            return
        is_float = self.type is None and np.asarray(values).dtype.kind == "f"
        type = TYPES[f"f{8 * self._type.size}"] if is_float else self._type
        if self.registers.file.width:  # its elements are lanes only if they are as many
            places, stored = self._bytes, _stored(type, values).ravel()
            some = lanes if len(lanes) == len(places) else np.ones(len(places), bool)
            self._data[places[some]] = np.resize(stored, len(places)).view(np.uint8).reshape(places.shape)[some]
            return
        items = self._rows.T.copy()
        items.view(type.dtype)[lanes, 0] = np.broadcast_to(_stored(type, values), lanes.shape)[lanes]
        self._rows[:] = items.T


class MemoryPlace(NamedTuple):
    items: Array  # a view
    type: ScalarType
    address: int
    is_one: bool = False

    @property
    def segments(self) -> Sequence[Array]:
        return [self.items.reshape(-1).view(np.uint8)]

    def at(self, indices: Sequence[int]) -> "MemoryPlace":
        *outer, last = indices
        if len(indices) > self.items.ndim or not all(
            0 <= at < size for at, size in zip(indices, self.items.shape, strict=False)
        ):
            raise ParseError(f"the index {list(indices)} is outside the shape {list(self.items.shape)}")
        is_one = len(indices) == self.items.ndim
        items = self.items[(*outer, slice(last, last + 1) if is_one else last)]
        return MemoryPlace(items, self.type, self.address + items.ctypes.data - self.items.ctypes.data, is_one)

    def read(self) -> Array:
        return self.type.numbers(self.items).reshape(() if self.is_one else self.items.shape)

    def write(self, values: Any, active: Array) -> None:
        self.items[...] = _stored(self.type, values)


Place = RegisterPlace | MemoryPlace
