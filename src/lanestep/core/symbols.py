"""The names that a kernel's source gave to things."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanestep.core.types import ScalarType


class NamedRegisters(NamedTuple):
    file: str
    first: int
    width: int = 1  # of one element
    length: int | None = None  # of an array
    is_mask: bool = False  # a bit for each lane
    elements: tuple[int, int, str] | None = None  # in a file of bytes: the first byte, how many, and the region's type


class SharedArray(NamedTuple):
    offset: int
    type: ScalarType
    shape: tuple[int, ...]


class Symbols(NamedTuple):
    registers: Mapping[str, NamedRegisters] = {}
    shared: Mapping[str, SharedArray] = {}
    labels: Mapping[str, int] = {}  # addresses
    special: Mapping[str, NamedRegisters] = {}  # the machine's own names, in lower case
    views: Sequence[str] = ()  # what to show in place of single registers, where those mean little
