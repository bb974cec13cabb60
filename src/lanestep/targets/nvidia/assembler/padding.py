"""What follows a kernel's last instruction: a branch to itself, and NOPs for the chip to prefetch."""

from functools import cache

from lanestep.targets.nvidia.encoding.codec import encode_statement
from lanestep.targets.nvidia.encoding.control import Control
from lanestep.targets.nvidia.encoding.forms import WORD_BYTES
from lanestep.targets.nvidia.encoding.syntax import parse_statement
from lanestep.targets.nvidia.encoding.table import Table

_LINE_WORDS = 8


@cache
def _words(table: Table) -> tuple[bytes, ...]:
    words = (encode_statement(table, parse_statement(text), 0) | Control(0).bits for text in ("BRA 0x0", "NOP"))
    return tuple(word.to_bytes(WORD_BYTES, "little") for word in words)


def padding_after(table: Table, size: int) -> bytes:
    loop, nop = _words(table)
    return loop + nop * (_LINE_WORDS + -(size // WORD_BYTES + 1) % _LINE_WORDS)


def unpadded_size(table: Table, code: bytes) -> int:
    loop, nop = _words(table)
    end = len(code)
    while code.endswith(nop, 0, end):
        end -= WORD_BYTES
    return end - WORD_BYTES if WORD_BYTES < end < len(code) and code.endswith(loop, 0, end) else len(code)
