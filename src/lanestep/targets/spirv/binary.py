"""A module's words as instructions."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanestep.core.errors import DecodeError, UnsupportedError
from lanestep.targets.spirv import MAGIC
from lanestep.targets.spirv.grammar import opcodes

HEADER_BYTES, MOST_BYTES = 20, 1 << 26


class Op(NamedTuple):
    address: int
    name: str
    type: int  # 0 if it has none, and so the next
    result: int
    words: tuple[int, ...]  # the other operands
    raw: bytes = b""


def little_endian(data: bytes) -> bytes:
    if len(data) > MOST_BYTES:
        raise UnsupportedError(f"a SPIR-V module may have at most {MOST_BYTES >> 20} MiB")
    if len(data) % 4 or len(data) < HEADER_BYTES:
        raise DecodeError(f"a SPIR-V module has five or more words of 4 bytes, and this has {len(data):,} bytes")
    return data if data[:4] == MAGIC else np.frombuffer(data, np.uint32).byteswap().tobytes()


def read_op(data: bytes, at: int, address: int) -> Op:
    number, count = struct.unpack_from("<HH", data.ljust(4) if len(data) < 4 else data, at)
    opcode = opcodes().get(number)
    has_type, has_result = (opcode.has_type, opcode.has_result) if opcode else (False, False)
    if count <= has_type + has_result or at + 4 * count > len(data):
        raise DecodeError(f"the instruction at {address:#x} is cut short, or its word count of {count:,} is wrong")
    words = struct.unpack_from(f"<{count - 1}I", data, at + 4)
    type, result = words[0] if has_type else 0, words[has_type] if has_result else 0
    name = opcode.name if opcode else f"Op{number}"
    return Op(address, name, type, result, words[has_type + has_result :], data[at : at + 4 * count])


def read_ops(data: bytes) -> list[Op]:
    ops, at = [], HEADER_BYTES
    while at < len(data):
        ops.append(read_op(data, at, at))
        at += len(ops[-1].raw)
    return ops


def read_string(words: Sequence[int]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


def without_debug_sets(ops: Sequence[Op]) -> list[Op]:
    """Compilers write these with forward references, which the validator refuses."""
    sets = {it.result for it in ops if it.name == "OpExtInstImport" and "DebugInfo" in read_string(it.words)}
    gone = sets | {it.result for it in ops if it.name == "OpExtInst" and sets.intersection(it.words[:1])}
    return [it for it in ops if it.result not in gone and not (it.name == "OpName" and gone.intersection(it.words[:1]))]
