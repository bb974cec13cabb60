"""Instructions, from the text that iga64 prints."""

import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lanestep.core.instruction import Instruction
from lanestep.core.regions import REGION_TYPES, REGISTER_BYTES, Region, read_region, region_items
from lanestep.targets.intel.platforms import ACC, ADDRESS, GRF, Platform
from lanestep.toolchains import intel

SIZES = {name: it.size for name, it in REGION_TYPES.items()}
FILES = {it.name: it for it in (GRF, ACC, ADDRESS)}
BRANCHES = ("if", "else", "endif", "while", "break", "cont", "goto", "join", "halt", "jmpi", "call", "brc", "brd")
SENDS = ("send", "sendc", "sends", "sendsc")
RAW = ".bytes"
_NO_RESULT = (*(it for it in BRANCHES if it != "call"), "ret", "wait", "sync", "nop", "illegal")
_STATEMENT = re.compile(
    r"(?:\((?P<all>W)?&?(?:(?P<not>~)?f(?P<flag>\d\.\d)(?:\.(?P<group>\w+))?)?\) )?"
    r"(?P<name>\w+)(?:\.(?P<function>\w+))?"
    r"(?: \((?P<size>\d+)\|M(?P<first>\d+)\))?(?: \((?P<relation>\w+)\)f(?P<result>\d\.\d))?"
    r"(?P<operands>[^{]*)(?:\{(?P<options>.*)\})?"
)
_REGISTER = re.compile(
    r"(?P<sat>\(sat\))?(?P<sign>[-~])?(?P<abs>\(abs\))?(?:r\[a0\.(?P<pointer>\d+)(?:,(?P<shift>-?\d+))?\]|"
    r"(?P<file>r|acc|a|f|null|cr|sr|ce|n|tm|ip|mme|sp|tdr|dbg|fc|msg)(?P<number>\d*)(?:\.(?P<sub>\d+|mme\d|nomme))?)"
    r"(?:<(?P<region>[\d;,]+)>)?(?::(?P<type>\w+))?"
)


class Operand(NamedTuple):
    text: str
    file: str = ""  # none for a constant or a label
    type: str = ""
    number: int = 0  # the register's; or a constant's bits
    sub: int = 0  # in elements
    region: Region = (1, 1, 0)
    negated: bool = False
    absolute: bool = False
    saturates: bool = False
    pointer: int | None = None  # the word of a0 that has its address; `number` is added to that
    has_pointer_per_row: bool = False

    @property
    def size(self) -> int:
        return SIZES.get(self.type, 4)

    @property
    def offset(self) -> int:
        return self.number * REGISTER_BYTES + self.sub * self.size

    def items(self, count: int) -> tuple[int, ...]:
        return region_items(self.region, count)


def _constant(text: str, type: str) -> int:
    if type not in ("f", "hf", "df") or text.lstrip("-").startswith("0x"):
        return int(text, 0)
    size, fraction = SIZES[type], {"hf": 10, "f": 23, "df": 52}[type]
    if match := re.fullmatch(r"(-?)([qs])nan\((\w+)\)", text):
        infinity = _constant(f"{match[1]}inf", type)
        return infinity | (match[2] == "q") << fraction - 1 | int(match[3], 0)
    return int.from_bytes(np.array(float(text), f"<f{size}").tobytes(), "little")


def parse_operand(text: str) -> Operand:
    if not (match := _REGISTER.fullmatch(text)):
        number, _, type = text.partition(":")
        return Operand(text, "", type, _constant(number, type) if not text.startswith("(") else 0, region=(0, 1, 0))
    is_indirect, region = match["pointer"] is not None, match["region"] or ""
    return Operand(
        text,
        match["file"] or "r",
        match["type"] or "",
        int((match["shift"] if is_indirect else match["number"]) or 0),
        int(match["sub"]) if (match["sub"] or "").isdigit() else 0,
        read_region(region),
        bool(match["sign"]),
        bool(match["abs"]),
        bool(match["sat"]),
        int(match["pointer"]) if is_indirect else None,
        "," in region and ";" not in region,
    )


def _flag_bit(text: str | None) -> int | None:
    return None if text is None else 32 * int(text[0]) + 16 * int(text[2])


class Statement(NamedTuple):
    name: str
    function: str = ""
    size: int = 1
    first: int = 0  # channel
    ignores_mask: bool = False
    flag: int | None = None  # the first bit of its predicate, counted through both flag registers
    is_inverted: bool = False
    group: str = ""  # such as any16h
    relation: str = ""
    result_flag: int | None = None
    result: Operand | None = None
    sources: tuple[Operand, ...] = ()
    options: tuple[str, ...] = ()


@lru_cache(maxsize=1 << 15)
def parse(text: str) -> Statement:
    if not (match := _STATEMENT.fullmatch(text)):
        return Statement(RAW)
    operands = [parse_operand(it) for it in match["operands"].split()]
    result = operands.pop(0) if operands and match["name"] not in _NO_RESULT else None
    return Statement(
        match["name"], match["function"] or "", int(match["size"] or 1), int(match["first"] or 0), bool(match["all"]),
        _flag_bit(match["flag"]), bool(match["not"]), match["group"] or "", match["relation"] or "",
        _flag_bit(match["result"]), result, tuple(operands), tuple(filter(None, (match["options"] or "").split(","))),
    )  # fmt: skip


class IntelInstruction(Instruction):
    __slots__ = ("platform", "spelling", "statement")

    def __init__(self, platform: Platform, raw: bytes, address: int, spelling: str) -> None:
        self.platform, self.spelling = platform, spelling or f"{RAW} {raw.hex()}"
        self.statement = parse(self.spelling)
        super().__init__(raw, address, self.statement.name)

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def targets(self) -> list[int]:
        """Of a branch: JIP, and UIP if it has one."""
        distances = self.statement.sources if self.mnemonic in BRANCHES else ()
        return [self.address + it.number for it in distances if not it.file]

    def with_targets(self, names: list[str]) -> str:
        head, brace, options = self.spelling.partition(" {")
        return " ".join([*head.split()[: -len(names) or None], *names]) + brace + options

    def text(self, *, exact: bool = False) -> str:
        return self.spelling if exact else self.with_targets([f"{it:#x}" for it in self.targets])


def pieces(code: bytes) -> Iterator[tuple[int, bytes]]:
    """Bit 29 marks a compacted instruction, of 8 bytes."""
    at = 0
    while at < len(code):
        size = 8 if len(code) < at + 16 or struct.unpack_from("<I", code, at)[0] >> 29 & 1 else 16
        yield at, code[at : at + size]
        at += size


def decode_all(platform: Platform, code: bytes, address: int = 0) -> list[IntelInstruction]:
    texts = intel.disassemble(platform.iga, code) if code else {}
    return [IntelInstruction(platform, raw, address + at, texts.get(at, "")) for at, raw in pieces(code)]
