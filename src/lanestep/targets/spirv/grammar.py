"""Opcodes, operands and enumerants, as Khronos's grammar has them."""

from functools import cache
from typing import NamedTuple

from lanestep.toolchains.spirv import grammar

# An extended instruction is named by its set, as in GLSL_Sqrt.
SETS = {"GLSL.std.450": "GLSL", "OpenCL.std": "OpenCL"}
_FILES = {"GLSL": "extinst.glsl.std.450", "OpenCL": "extinst.opencl.std.100"}


class Operand(NamedTuple):
    kind: str
    name: str
    quantifier: str


class Opcode(NamedTuple):
    name: str
    number: int
    group: str
    has_type: bool
    has_result: bool
    operands: tuple[Operand, ...]  # after those two
    capabilities: tuple[str, ...]

    @property
    def is_extended(self) -> bool:
        return self.group in _FILES

    def is_id(self, word: int) -> bool:
        kind = self.operands[min(word, len(self.operands) - 1)].kind if self.operands else ""
        return kind.startswith("Id") or kind == "PairIdRefIdRef"


@cache
def opcodes(family: str = "") -> dict[int, Opcode]:
    """Of the core, or of a set. An opcode that has several names keeps the first."""
    found: dict[int, Opcode] = {}
    for row in grammar(_FILES.get(family, "spirv.core"))["instructions"]:
        operands = [
            Operand(it["kind"], it.get("name", it["kind"]).split("\n")[0].strip("', +"), it.get("quantifier", ""))
            for it in row.get("operands", ())
        ]
        has_type, has_result = (any(it.kind == kind for it in operands) for kind in ("IdResultType", "IdResult"))
        name, rest = f"{family}_" * bool(family) + row["opname"], tuple(operands[has_type + has_result :])
        needs = tuple(row.get("capabilities", ()))
        found.setdefault(
            row["opcode"], Opcode(name, row["opcode"], row.get("class", family), has_type, has_result, rest, needs)
        )
    return found


@cache
def by_name() -> dict[str, Opcode]:
    return {it.name: it for family in ("", *_FILES) for it in opcodes(family).values()}


@cache
def _enumerants(kind: str) -> dict[int, str]:
    rows = next(it["enumerants"] for it in grammar("spirv.core")["operand_kinds"] if it["kind"] == kind)
    return {int(str(it["value"]), 0): it["enumerant"] for it in reversed(rows)}


def is_enumeration(kind: str) -> bool:
    return any(it["kind"] == kind and "enumerants" in it for it in grammar("spirv.core")["operand_kinds"])


def number_of(kind: str, name: str) -> int:
    return next(number for number, it in _enumerants(kind).items() if it == name)


def enumerant(kind: str, number: int) -> str:
    return _enumerants(kind).get(number, str(number))


@cache
def words() -> frozenset[str]:
    """All that may stand bare in a text."""
    core = grammar("spirv.core")
    enumerants = (it["enumerant"] for kind in core["operand_kinds"] for it in kind.get("enumerants", ()))
    extended = (it["opname"] for file in _FILES.values() for it in grammar(file)["instructions"])
    return frozenset([*(it["opname"] for it in core["instructions"]), *enumerants, *extended])
