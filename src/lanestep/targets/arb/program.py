"""A program as the parser leaves it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lanestep.core.errors import Location
from lanestep.core.launch import Dimensions
from lanestep.targets.arb.bindings import Binding

ZERO, ONE = 4, 5  # in a swizzle
XYZW = (0, 1, 2, 3)
Numbers = tuple[int | float, ...]


class Literal(NamedTuple):
    numbers: Numbers


@dataclass(eq=False)
class Variable:
    name: str
    kind: str  # its declaration's keyword
    items: list[Binding | Literal] = field(default_factory=list)  # what it is bound to
    is_array: bool = False
    bits: int = 32


class Source(NamedTuple):
    variable: Variable
    swizzle: tuple[int, ...] = XYZW
    negated: tuple[bool, ...] = (False,) * 4
    absolute: bool = False
    offset: int = 0  # in an array or in memory
    pointer: tuple[Variable, int] | None = None  # a component that is added to it


class Condition(NamedTuple):
    test: str
    register: int
    swizzle: tuple[int, ...]


class Type(NamedTuple):
    kind: str  # f, s or u
    bits: int = 32
    items: int = 1  # of an access to memory


@dataclass
class Statement:
    mnemonic: str
    location: Location
    text: str = ""
    modifiers: list[str] = field(default_factory=list)  # but for the types
    types: list[Type] = field(default_factory=list)  # a conversion has its result's, and its source's
    result: Variable | None = None
    mask: tuple[int, ...] = XYZW
    condition: Condition | None = None
    sources: list[Source] = field(default_factory=list)
    texture: tuple[int, str] | None = None  # its unit and target
    label: str = ""  # that it calls

    @property
    def codes(self) -> list[int]:
        """The condition code registers that it sets."""
        return [int(word[2:] or 0) for word in self.modifiers if word.startswith("CC")]


@dataclass
class ArbProgram:
    language: str
    options: list[str] = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)
    bindings: dict[Binding, None] = field(default_factory=dict)  # all that it names
    statements: list[Statement] = field(default_factory=list)  # the last is END
    labels: dict[str, int] = field(default_factory=dict)  # for each, the number of the statement after it
    block: Dimensions | None = None
    shared_bytes: int = 0
