"""What a vendor's targets tell the reference."""

from collections.abc import Sequence
from typing import NamedTuple

from lanestep.core.instruction import Evidence


class Entry(NamedTuple):
    prose: str
    ptx: str = ""  # the nearest instructions
    counterparts: str = ""  # the other vendor's

    @property
    def summary(self) -> str:
        return self.prose.partition(". ")[0].rstrip(".") + "."


class Term(NamedTuple):
    """An operand or a modifier, and what it stands for."""

    text: str
    meaning: str


class BitField(NamedTuple):
    high: int
    low: int
    name: str


class Fact(NamedTuple):
    name: str
    value: str
    evidence: Evidence


class Form(NamedTuple):
    operands: str
    encoding: str
    fields: Sequence[BitField]
    modifiers: str = ""
