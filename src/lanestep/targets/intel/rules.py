"""What a platform encodes, and yet does not run as it reads."""

from collections.abc import Iterator

from lanestep.core.regions import REGISTER_BYTES
from lanestep.targets.intel.instruction import BRANCHES, SENDS, IntelInstruction
from lanestep.targets.intel.platforms import GRF

_FIRST_FOR_END = 112


def violations(instruction: IntelInstruction) -> Iterator[str]:
    it, platform = instruction.statement, instruction.platform
    if it.name in SENDS and "EOT" in it.options and it.sources[0].number < _FIRST_FOR_END:
        yield f"ends the thread, so its payload must lie in r{_FIRST_FOR_END} or above"
    if it.name in (*SENDS, *BRANCHES, "ret", "sync", "wait", "dpas", "dpasw") or it.result is None:
        return
    operands = (it.result, *it.sources)
    for operand in (found for found in operands if found.file == "r" and found.pointer is None):
        last = operand.offset + (max(operand.items(it.size)) + 1) * operand.size - 1
        if last // REGISTER_BYTES >= min(operand.offset // REGISTER_BYTES + 2, GRF.count):
            yield f"has an operand, {operand.text}, that reaches past its second register; use fewer channels"
        if operand.size == 8 and not platform.has_64_bits:
            yield f"has the type :{operand.type}, and {platform.name} has no 64-bit arithmetic"
    is_integer = all(source.type in ("d", "ud") for source in it.sources[-2:])
    if it.name in ("mul", "mad") and is_integer and platform.has_scoreboard:
        yield f"multiplies two dwords, and {platform.name} uses just 16 bits of the last; give that the type :uw or :w"
    if it.function in ("iqot", "irem", "idiv", "fdiv", "pow") and it.name == "math":
        if platform.has_pipes or (platform.has_scoreboard and it.function[0] != "i"):
            yield f"is math.{it.function}, which {platform.name} does not have"
        elif it.size > 8 and it.function[0] == "i":
            yield "divides integers, which takes at most 8 channels"
    widest = max((source.size for source in it.sources if source.type not in ("v", "uv")), default=0)
    is_packed_half = it.result.type in ("hf", "bf") and any(source.type == "f" for source in it.sources)
    is_narrowed = it.result.file == "r" and it.size > 1 and it.result.size * it.result.region[0] < widest
    if is_narrowed and not is_packed_half:
        yield f"narrows its result, which must then have a stride of {widest // it.result.size}"
