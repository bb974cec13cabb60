"""The names that a kernel's source gave to things."""

from collections.abc import Mapping
from typing import NamedTuple

from lanestep.core.types import ScalarType


class NamedRegisters(NamedTuple):
    file: str
    first: int
    width: int = 1  # of one element
    length: int | None = None  # of an array
    is_mask: bool = False  # a bit for each lane


class SharedArray(NamedTuple):
    offset: int
    type: ScalarType
    shape: tuple[int, ...]


class Symbols(NamedTuple):
    registers: Mapping[str, NamedRegisters] = {}
    shared: Mapping[str, SharedArray] = {}
    labels: Mapping[str, int] = {}  # addresses
    special: Mapping[str, NamedRegisters] = {}  # the machine's own names, in lower case
