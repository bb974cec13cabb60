"""What compilers mean by some runs of instructions."""

from collections.abc import Iterator, Sequence

from lanestep.core.division import divisor_of
from lanestep.targets.nvidia.encoding.codec import SassInstruction
from lanestep.targets.nvidia.encoding.operands import PT, RZ, Operand, spell

_REACH = 24  # instructions
_ALIASES = {"MOV": "a move", "IADD": "an addition", "SHL": "a shift"}


def _near(code: Sequence[SassInstruction], index: int, step: int) -> Iterator[SassInstruction]:
    return (code[at] for at in range(index + step, index + step * _REACH, step) if 0 <= at < len(code))


def _has(instruction: SassInstruction, operand: Operand, results: bool) -> bool:
    count = 1 + sum(it.kind[-1] == "P" for it in instruction.operands[1:3])
    some = instruction.operands[:count] if results else instruction.operands[count:]
    return any(it[:2] == operand[:2] for it in some)


def _carry_chain(code: Sequence[SassInstruction], index: int) -> str:
    found = code[index]
    predicates = [it for it in found.operands if it.kind in ("P", "UP") and it.number != PT]
    if {"X", "EX"} & {*found.modifiers} and predicates:
        start = next((it for it in _near(code, index, -1) if _has(it, predicates[-1], results=True)), None)
        what = "comparison" if "EX" in found.modifiers else "address" if "LEA" in found.mnemonic else "sum"
        return f"the high word of a 64-bit {what}" + (f", with the carry from {start.address:#x}" if start else "")
    if predicates and found.mnemonic.lstrip("U") in ("IADD3", "LEA", "IMAD", "ISETP"):
        user = next((it for it in _near(code, index, 1) if _has(it, predicates[0], results=False)), None)
        if user and {"X", "EX"} & {*user.modifiers}:
            return f"the low word of 64 bits; the carry goes to {user.address:#x}"
    return ""


def _constant(code: Sequence[SassInstruction], index: int, operand: Operand) -> int | None:
    if operand.kind == "I":
        return operand.number % 2**32
    source = next((it for it in _near(code, index, -1) if _has(it, operand, results=True)), None)
    is_move = source and "MOV" in (source.mnemonic.lstrip("U"), *source.modifiers) and source.operands[-1].kind == "I"
    return source.operands[-1].number % 2**32 if source and is_move else None


def _division(code: Sequence[SassInstruction], index: int) -> str:
    found = code[index]
    factors = [it for it in found.operands[1:] if it.kind[-1] != "P"][:2]
    magic = next((it for it in (_constant(code, index, factor) for factor in reversed(factors)) if it), None)
    if magic is None:
        return ""
    high = found.operands[0]._replace(values=(found.operands[0].number + ("WIDE" in found.modifiers),))
    shifts = (
        it
        for it in _near(code, index, 1)
        if it.mnemonic.lstrip("U") in ("SHF", "LEA") and _has(it, high, results=False)
    )
    counts = [
        (it.number if "SHF" in shift.mnemonic else 32 - it.number)
        for shift in shifts
        for it in shift.operands
        if it.kind == "I"
    ]
    divisor = divisor_of(magic, [*counts, 0])
    return (
        f"a division by {divisor}: a product with its scaled reciprocal, whose high word is shifted" if divisor else ""
    )


def idiom(code: Sequence[SassInstruction], index: int) -> str:
    found = code[index]
    mnemonic, modifiers, operands = found.mnemonic, {*found.modifiers}, found.operands
    if mnemonic.lstrip("U") == "IMAD" and modifiers & {"HI", "WIDE"} and (division := _division(code, index)):
        return division
    if chain := _carry_chain(code, index):
        return chain
    if mnemonic == "IMAD" and (alias := modifiers & {*_ALIASES}):
        return f"{_ALIASES[alias.pop()]}, put on the multiplier's pipe to leave the other free"
    if mnemonic == "IMAD" and "WIDE" in modifiers and operands[2].kind == "I" and 0 < operands[2].number <= 64:
        return f"the address of item {spell(operands[1]).removesuffix('.reuse')}, of {operands[2].number} bytes each"
    if mnemonic == "HFMA2" and all(it.kind == "R" and it.number == RZ for it in operands[1:3]):
        return "loads a constant, on a pipe that is idle"
    if mnemonic == "CS2R" and operands[1].name == "SRZ":
        return "clears two registers at once"
    if mnemonic == "HADD2" and "F32" in modifiers:
        return "widens a half to a single"
    if mnemonic == "BRA" and operands[-1].number <= found.address:
        return (
            "a loop"
            if operands[-1].number < found.address
            else "never reached: it keeps the prefetcher within the code"
        )
    if mnemonic in ("I2F", "I2FP") and "RP" in modifiers and any(it.mnemonic == "MUFU" for it in _near(code, index, 1)):
        return "starts an integer division, by way of a float's reciprocal"
    if mnemonic == "FMUL" and operands[-1].kind == "F32" and operands[-1].number in (0x3E22F983, 0x3FB8AA3B):
        return (
            "radians to turns, for MUFU"
            if operands[-1].number == 0x3E22F983
            else "times log2(e), to get exp from MUFU.EX2"
        )
    return ""
