"""Decode words, and encode text. The exact text of a word is

    [control code] the vendor's spelling {bit range=value, ...}

where the braces appear only if the spelling, encoded again, would give other bits: a NaN's payload, say.
"""

import re
from typing import NamedTuple

from lanestep.core.errors import DecodeError, ParseError, quoted
from lanestep.core.instruction import Instruction
from lanestep.targets.nvidia.encoding import control
from lanestep.targets.nvidia.encoding.aliases import with_alias
from lanestep.targets.nvidia.encoding.control import Control, split_control
from lanestep.targets.nvidia.encoding.diagnosis import diagnose
from lanestep.targets.nvidia.encoding.encoder import try_encode
from lanestep.targets.nvidia.encoding.forms import WORD_BYTES, runs_of
from lanestep.targets.nvidia.encoding.syntax import BARE, Scope, Statement, parse_statement
from lanestep.targets.nvidia.encoding.table import Table

_PATCH = re.compile(r"\{([^{}]*=[^{}]*)\}\s*$")
_PATCH_ITEM = re.compile(r"\s*(\d{1,3})(?:-(\d{1,3}))?\s*=\s*(0x[0-9a-f]{1,32}|\d{1,39})\s*", re.IGNORECASE | re.ASCII)
_LISTED_ADDRESS = re.compile(r"/\*.*?\*/")


class Patch(NamedTuple):
    mask: int = 0
    bits: int = 0

    def apply(self, word: int) -> int:
        return word & ~self.mask | self.bits

    def __str__(self) -> str:
        items = (
            f"{start}{f'-{start + width - 1}' * (width > 1)}={self.bits >> start & (1 << width) - 1:#x}"
            for start, width in runs_of(self.mask)
        )
        return " {" + ", ".join(items) + "}" if self.mask else ""


class Parts(NamedTuple):
    control: Control | None
    body: str
    patch: Patch


def split_parts(text: str) -> Parts:
    prefix, body = split_control(_LISTED_ADDRESS.sub(" ", text).strip().removesuffix(";").rstrip())
    match = _PATCH.search(body) if body.endswith("}") else None
    mask = bits = 0
    for item in match[1].split(",") if match else ():
        found = _PATCH_ITEM.fullmatch(item)
        start, end, value = (
            (int(found[1]), int(found[2] or found[1]), int(found[3], 16 if "x" in found[3].lower() else 10))
            if found
            else (1, 0, 0)
        )
        if not start <= end < 128 or value >> end - start + 1:
            raise ParseError(
                f"{quoted(item.strip())} must name bits and a value that fits them, as in 81-83=0x7", near=item.strip()
            )
        run = (1 << end - start + 1) - 1 << start
        mask, bits = mask | run, bits & ~run | value << start
    return Parts(prefix, body[: match.start()].rstrip() if match else body, Patch(mask, bits))


def encode_statement(table: Table, statement: Statement, address: int, scope: Scope = BARE) -> int:
    word = try_encode(table, statement, address)
    if word is None:
        raise diagnose(table, statement, address, scope)
    return word


class SassInstruction(Instruction):
    __slots__ = ("_table", "control", "form", "guard", "modifiers", "operands", "word")

    def __init__(self, table: Table, word: int, address: int) -> None:
        self.control = Control.of(word)
        shown = (
            word & ~control.REUSE_MASK if self.control.yields else word
        )  # reuse flags are printed only without yield
        form = table.form_of(shown)
        decoded = form and self.control.is_legal and form.decode(shown, address)
        if not form or not decoded:
            raise DecodeError(f"{word:#034x} at {address:#06x} is not an instruction of {table.arch}")
        super().__init__(word.to_bytes(WORD_BYTES, "little"), address, form.mnemonic)
        self._table, self.word, self.form = table, word, form
        self.guard, self.modifiers, self.operands = with_alias(form.mnemonic, decoded)

    @property
    def is_compiled(self) -> bool:
        """Whether compiler output has this mnemonic, and so has shown the bits that its text leaves open."""
        return self._table.forms_named(self.mnemonic)[0].seen > 0

    def spelled(self, overrides: dict[int, str] | None = None) -> str:
        """The vendor's spelling, with other text for the operands in `overrides`."""
        return self.form.spell((self.guard, self.modifiers, self.operands), overrides)

    def patch(self) -> Patch:
        """The bits that the spelling loses, widened to whole fields."""
        plain = try_encode(self._table, parse_statement(self.spelled()), self.address)
        lost = (self.word ^ (~self.word if plain is None else plain)) & (1 << 128) - 1 & ~control.MASK
        for field in self.form.fields if lost else ():
            lost |= field.mask if lost & field.mask else 0
        return Patch(lost, self.word & lost)

    def text(self, *, exact: bool = False) -> str:
        return f"{self.control} {self.spelled()}{self.patch()}" if exact else self.spelled()


def decode_bytes(table: Table, raw: bytes, address: int) -> SassInstruction:
    if len(raw) < WORD_BYTES:
        raise DecodeError(f"an instruction of {table.arch} has {WORD_BYTES} bytes, but there are only {len(raw)}")
    return SassInstruction(table, int.from_bytes(raw[:WORD_BYTES], "little"), address)
