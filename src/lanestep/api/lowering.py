"""What a PTX instruction becomes on each generation, found by compiling it between loads and stores."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanestep.analysis.flow import main_path
from lanestep.analysis.pipeline import play
from lanestep.api.architectures import known_architecture
from lanestep.core.errors import Location, ParseError, UnsupportedError, quoted
from lanestep.core.instruction import Evidence
from lanestep.source.expressions import split_top_level
from lanestep.targets.nvidia.generations import GENERATIONS
from lanestep.targets.nvidia.module import SassKernel, SassModule
from lanestep.toolchains import cuda

GENERATIONS_SHOWN = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_120a")
_INSTRUCTION = re.compile(r"(?:@!?%?\w+\s+)?([a-z][a-z\d]*(?:\.[\w:]+)+)\s*([^;\n]*);?")
_TYPE = re.compile(r"(?:[bsuf]|bf|tf)(8|16|32|64)(x2)?|e\dm\dx2|pred")
_NAME = re.compile(r"(?<![\w.])(?!%(?:n?tid|n?ctaid|laneid|warpid|n?smid|clock|lanemask|globaltimer))%?[A-Za-z]\w*")
_PREDICATE, _FIRST_PLACE, _FRAME_LINE = 1, 0x1080, 4
# The widths of the operands that do not have the instruction's type, by position.
_WIDTHS = {
    "setp": {0: _PREDICATE, 3: _PREDICATE}, "testp": {0: _PREDICATE}, "selp": {3: _PREDICATE}, "set": {3: _PREDICATE},
    "shl": {2: 32}, "shr": {2: 32}, "bfe": {2: 32, 3: 32}, "bfi": {3: 32, 4: 32}, "popc": {0: 32}, "clz": {0: 32},
    "bfind": {0: 32}, "vote": {1: _PREDICATE, 2: 32}, "match": {0: 32, 2: 32}, "isspacep": {0: _PREDICATE, 1: 64},
}  # fmt: skip
_WITHOUT_RESULT = ("st", "red", "bar", "barrier", "membar", "fence", "prefetch", "nanosleep", "cp", "stmatrix")
_ADDRESSES = {"ld": 1, "ldu": 1, "atom": 1, "st": 0, "red": 0, "prefetch": 0}


class Lowering(NamedTuple):
    target: str
    instructions: Sequence[str]  # on the main path
    elsewhere: int = 0  # instructions for rare cases
    cycles: int = 0  # until its result can be used
    interval: float = 0  # between two, on one scheduler with warps enough
    evidence: Evidence = Evidence.INFERRED  # of the timing
    refusal: str = ""


def is_ptx(text: str) -> bool:
    """In lower case, with PTX's kind of type or state space, and no SASS register."""
    match = _INSTRUCTION.fullmatch(text.strip()[:2000])
    parts = match[1].split(".") if match else []
    is_marked = any(_TYPE.fullmatch(it) or it in ("sync", "cta", "gl", "global", "shared") for it in parts[1:])
    return bool(match and is_marked and ("%" in text or not re.search(r"(?i)\bU?R(\d+|Z)\b", match[2])))


def _width(opcode: str, position: int) -> int:
    name, *parts = opcode.split(".")
    found = [it for part in parts if (it := _TYPE.fullmatch(part))]
    widths = [_PREDICATE if it[0] == "pred" else max(int(it[1] or 8) * (1 + bool(it[2])), 16) for it in found] or [32]
    if name in ("mma", "wmma", "wgmma", "ldmatrix", "stmatrix", "movmatrix", "dp4a", "dp2a"):
        return max(*widths, 32)
    if "wide" in parts and position in (0, 3):
        return 2 * widths[0]
    is_last = position == 3 if name == "slct" else position > 0
    return _WIDTHS.get(name, {}).get(position) or widths[-is_last]


def _kernel(opcode: str, operands: Sequence[str]) -> str:
    """The instruction has a line of its own, after one with all the loads."""
    before, after, texts, name = list[str](), [], [], opcode.partition(".")[0]
    for position, operand in enumerate(operands):
        is_result = position == 0 and name not in _WITHOUT_RESULT

        def named(match: re.Match[str], position: int = position, is_result: bool = is_result) -> str:
            register, place = f"%v{len(before)}", f"[%lane+{_FIRST_PLACE + 128 * len(before)}]"
            width = (32 if ".shared" in opcode else 64) if "[" in match.string else _width(opcode, position)
            if width == _PREDICATE or "|" in match.string[: match.start()]:
                load = f"ld.volatile.shared.b32 %t, {place}; setp.ne.b32 {register}, %t, 0;"
                kind, store = "pred", f"@{register} st.volatile.shared.b32 {place}, %lane;"
            else:
                load = f"ld.volatile.shared.b{width} {register}, {place};"
                kind, store = f"b{width}", f"st.volatile.shared.b{width} {place}, {register};"
            before.append(f".reg .{kind} {register}; {'' if is_result else load}")
            after.append(store * is_result)
            return register

        texts.append(_NAME.sub(named, operand))
    start = ".entry k() { .reg .b32 %lane, %t; mov.u32 %lane, %laneid;"
    return (
        f"{start} {' '.join(before)}\n{opcode} {', '.join(texts)};\n{' '.join(after)}"
        f" st.volatile.shared.b32 [%lane+{_FIRST_PLACE - 128}], %lane; ret; }}"
    )


def _spellings(opcode: str, given: str) -> Iterator[list[str]]:
    """Without operands, each number of them is tried."""
    if given.strip():
        yield split_top_level(re.sub(r"\{[^}]*\}", lambda it: it[0].replace(",", "\1"), given))
        return
    name, vector = opcode.partition(".")[0], re.search(r"\.v([24])\b", opcode)
    for count in (3, 2, 4, 5, 1, 0):
        names = list("dabce"[:count])
        if name in ("shfl", "vote", "match", "redux") and names:
            names[-1] = "0xffffffff"  # all lanes take part
        names = (
            ["{" + ", ".join(f"{it}{at}" for at in range(int(vector[1]))) + "}" for it in names] if vector else names
        )
        yield [("[p]" if _ADDRESSES.get(name) == at else it) for at, it in enumerate(names)] + ["0xe8"] * (
            name == "lop3"
        )


def _compile(opcode: str, operands: Sequence[str], arch: str) -> SassKernel:
    text = f".version 9.0\n.target {arch}\n.address_size 64\n" + _kernel(
        opcode, [it.replace("\1", ",") for it in operands]
    )
    return SassModule(cuda.to_cubin(text, arch, [], lambda line: Location("<text>"))).kernels["k"]


def _lowering(kernel: SassKernel, arch: str) -> Lowering:
    timing, code = kernel._timing, kernel._explained()

    def is_own(index: int) -> bool:
        text = str(code[index])
        is_frame = re.search(r"^(@\S+ )?(LDS|STS)\S* .*\+0x1[0-9a-f]{2}0\]|SR_LANEID|^EXIT|^\S+ R1, .*c\[|^NOP", text)
        lines = [it for address, it in kernel._ptx_lines if address <= code[index].address]
        is_test = lines and lines[-1][0].line == _FRAME_LINE and code[index].mnemonic in ("ISETP", "ULDC", "LDCU")
        return not (is_frame or is_test)

    path = [it for it in main_path(timing.nodes) if it < len(code)]
    own = [it for it in path if is_own(it)]
    if not own:
        return Lowering(arch, [])
    # The stores wait for the results, and so show when those are ready.
    timed = [it for it in path if it in own or (it > own[0] and code[it].mnemonic in ("STS", "EXIT"))]
    issues = play(timing.costs(timed, False), 1, False)[1]
    cycles = next((it.cycle for index, it in zip(timed, issues, strict=False) if index > own[-1]), issues[-1].cycle)
    busy = play(timing.costs(own, False), 1, False)[2]
    rare = sum(is_own(it) for it in range(len(code)) if it not in path)
    return Lowering(
        arch,
        [str(code[it]) for it in own],
        rare,
        cycles,
        max(len(own), *(it for name, it in busy.items() if "bank" not in name)),
        timing.evidence,
    )


def lowerings(text: str, arch: str | None) -> tuple[str, list[Lowering]]:
    """With the instruction as it was compiled."""
    match = _INSTRUCTION.fullmatch(text.strip())
    assert match
    if arch and known_architecture(arch) not in GENERATIONS:
        raise UnsupportedError(f"PTX goes to NVIDIA's targets, and {arch} is AMD's")
    spellings, found = list(_spellings(match[1], match[2])), []
    for target in [known_architecture(arch)] if arch else reversed(GENERATIONS_SHOWN):
        refusals = []
        for operands in spellings:
            try:
                found.append(_lowering(_compile(match[1], operands, target), target))
                spellings = [operands]
                break
            except ParseError as error:
                refusals.append(error.message)
        else:
            found.append(Lowering(target, [], refusal=min(refusals, key=lambda it: "rguments mismatch" in it)))
    if all(it.refusal for it in found):
        raise ParseError(f"ptxas refuses {quoted(text)}: {found[0].refusal}")
    return f"{match[1]} {', '.join(spellings[0])}".replace("\1", ",").strip(), found[::-1]
