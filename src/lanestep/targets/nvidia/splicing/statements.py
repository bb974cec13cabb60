"""A statement of inline SASS, assembled on its own to learn which operands it reads and writes."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from lanestep.core.errors import Error, Location, ParseError, quoted
from lanestep.core.symbols import NamedRegisters
from lanestep.targets.nvidia.assembler import assemble_kernels
from lanestep.targets.nvidia.encoding.table import Table
from lanestep.targets.nvidia.hazards.liveness import live_registers
from lanestep.targets.nvidia.module import SassKernel, SassModule
from lanestep.targets.nvidia.specimens import computes_on_registers, has_meaning
from lanestep.targets.nvidia.timing.facts import FIRST

_OPERAND = re.compile(r"%(rs|rd|fd|r|f)(\d+)(\.p\b)?")
_PHYSICAL = re.compile(r"(?<![\w.$%])(U?[RP]\d+|U?PR|S?B\d+)(?![\w$])", re.IGNORECASE)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/|^\s*\.loc\b[^\n]*", re.DOTALL | re.MULTILINE)
_DECLARED = re.compile(
    r"\s*\.(launch|arg|expect|kernel|function|target|shared|global|constant|table|stack|raw|extern)\b", re.I
)
_LEAVING = ("CALL", "RET", "JMP", "JMX", "BRX", "BRXU", "JMXU", "LEPC", "RTT", "USETMAXREG")


class Binding(NamedTuple):
    """A register of the statement, and the part of a variable that it stands for."""

    variable: str  # in the PTX
    part: int | None  # of one with 64 bits
    register: int  # numbered across the files


@dataclass
class Statement:
    where: Location
    lines: list[str]  # of its listing: labels and instructions
    prologue: list[str]  # for the start of the kernel
    blocks: list[NamedRegisters]  # each must stay together
    inputs: list[Binding]
    outputs: list[Binding]
    has_branches: bool
    is_pure: bool  # it computes on registers alone


def _name(match: re.Match[str]) -> str:
    return f"__{match[1]}{match[2]}" + "_p" * bool(match[3])


def _check_text(lines: list[str]) -> None:
    for line in lines:
        if line.startswith("["):
            raise ParseError("the control codes of inline SASS are chosen with those of its kernel; leave them out")
        if match := _PHYSICAL.search(line):
            raise ParseError(f"the compiler may be using {match[0]}; use an operand, or declare a .reg or a .pred")
        if match := _DECLARED.match(line):
            raise ParseError(f"inline SASS cannot have .{match[1]}")


def _assembled(lines: list[str], operands: dict[str, re.Match[str]], table: Table) -> SassKernel:
    kinds = {name: ".pred" if it[3] else ".reg64" if it[1] in ("rd", "fd") else ".reg" for name, it in operands.items()}
    code = [*(f"{kind} {name}" for name, kind in kinds.items()), *(_OPERAND.sub(_name, it) for it in lines)]
    try:
        assembly = assemble_kernels("\n".join([".kernel inline()", *code, "EXIT"]), table, "")
    except Error as error:
        index = (error.location.line or 0) - 2 - len(kinds) if error.location else -1
        message = error.message + (f", in {quoted(lines[index])}" if 0 <= index < len(lines) else "")
        raise type(error)(re.sub(r"__((rs|rd|fd|r|f)\d+)", r"%\1", message)) from None
    return SassModule.linked(assembly).kernels["inline"]


def _bindings(variable: str, found: NamedRegisters) -> list[Binding]:
    first = FIRST[found.file] + found.first
    return [Binding(variable, at if found.width > 1 else None, first + at) for at in range(found.width)]


def _read(text: str, table: Table, where: Location) -> Statement:
    lines = [it for line in re.split(r"[;\n]", _COMMENT.sub("", text)) if (it := line.strip())]
    _check_text(lines)
    operands = {_name(it): it for line in lines for it in _OPERAND.finditer(line)}
    kernel = _assembled(lines, operands, table)
    code, facts = kernel._explained()[:-1], kernel._graph.facts
    for found in code:
        if found.mnemonic in _LEAVING:
            raise ParseError(f"inline SASS cannot have {found.mnemonic}: the compiler must know where its code goes")
    for finding in (it for it in kernel._findings if it.severity == "error"):
        raise ParseError(finding.message)
    written, named = {at for it in facts for at in it.write_ports}, kernel._symbols.registers
    variables = [_bindings(f"%{it[1]}{it[2]}", named[name]) for name, it in operands.items()]
    outputs = [it for parts in variables if any(it.register in written for it in parts) for it in parts]
    # What is written on just some paths must start with its old value.
    live = live_registers(kernel._graph, sum(1 << it.register for it in outputs))[0]
    inputs = [it for parts in variables for it in parts if live >> it.register & 1]
    if len({it[:2] for it in outputs}) < len(outputs):
        raise ParseError("an operand is written both as a register and as a predicate")
    listed = [it.partition("//")[0] for it in kernel._module.text(control=False).split("\n")]
    body = [re.sub(r"/\*\w+\*/| ;", "", it).strip() for it in listed if it.startswith((" ", ".L_"))][:-1]
    blocks, prologue = list(named.values()), []
    descriptor = re.search(r"desc[\[=]UR(\d+)", " ".join(body))
    if descriptor and ("UR", int(descriptor[1])) not in (it[:2] for it in blocks):  # the assembler's own
        blocks.append(NamedRegisters("UR", int(descriptor[1]), 2))
        prologue, code = [body.pop(0)], code[1:]
    has_branches = any(it.mnemonic == "BRA" for it in code)
    is_pure = all(it.mnemonic in ("BRA", "NOP") or (has_meaning(it) and computes_on_registers(it)) for it in code)
    return Statement(where, body, prologue, blocks, inputs, outputs, has_branches, is_pure)


def read_statement(text: str, table: Table, where: Location) -> Statement:
    try:
        return _read(text, table, where)
    except Error as error:
        error.location = where
        raise
