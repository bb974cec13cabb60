"""A code object as plain LLVM assembly, and other tools' listings as that too."""

import itertools
import re
from collections.abc import Iterator, Sequence

from lanestep.targets.amd.assembler import metadata_lines
from lanestep.targets.amd.code_object import CodeObject, Symbol
from lanestep.targets.amd.instruction import AmdInstruction, exact_texts, raw_words
from lanestep.targets.amd.processors import Processor

# Code finds its data by distance, so a listing pins each section to its address with one of these symbols.
PIN = re.compile(r"^\s*\.set\s+\.Llanestep_address(\.\w[\w.]*),\s*(0x[0-9a-f]{1,7})\s*$", re.MULTILINE)
WAVE_SIZE = re.compile(
    r"^\s*(?:\.set\s+\.Llanestep_wave_size,|\.wave_size|wave_size\()\s*(\d+)|^\s*\.amdhsa_wavefront_size32\s+(0|1)",
    re.MULTILINE | re.IGNORECASE,
)
_LISTED = re.compile(r"//\s*[0-9A-F]{12}:((?: [0-9A-F]{8})+)|;\s*encoding:\s*\[((?:0x[0-9a-f]{2},?)+)\]", re.IGNORECASE)
_DATA_SECTIONS = {".rodata": '"a"', ".data": '"aw"', ".bss": '"aw",@nobits'}
_ENTRY_OFFSET = 16


def _label(symbol: Symbol, is_kernels: bool) -> Iterator[str]:
    name = (
        symbol.name if re.fullmatch(r"[A-Za-z_.$][\w.$]*", symbol.name, re.ASCII) else f".Lunnamed_{symbol.address:x}"
    )
    yield from (f".globl {name}", f".protected {name}") if is_kernels else ()
    yield f".type {name},@{'function' if symbol.is_function else 'object'}"
    yield f".size {name}, {symbol.size}"
    yield f"{name}:"


def _labels(code: CodeObject, section: str) -> dict[int, list[str]]:
    kernels = {kernel.name for kernel in code.kernels}
    labels: dict[int, list[str]] = {}
    for symbol in {found.name: found for found in code.symbols if found.address in code.sections[section]}.values():
        labels.setdefault(symbol.address, []).extend(_label(symbol, symbol.name.removesuffix(".kd") in kernels))
    return labels


def _data_lines(code: CodeObject, section: str) -> Iterator[str]:
    span, labels = code.sections[section], _labels(code, section)
    entries = {found.address + _ENTRY_OFFSET: found.name for found in code.symbols if found.name.endswith(".kd")}
    cuts = sorted(
        {*range(span.start, span.stop, 16), *labels, *entries, *(at + 8 for at in entries), span.stop}
        & {*span, span.stop}
    )
    for start, end in itertools.pairwise(cuts):
        yield from labels.get(start, ())
        data = bytes(code.image[start:end])
        if start in entries:
            yield f"    .quad {entries[start].removesuffix('.kd')} - {entries[start]}"
        else:
            yield (
                f"    .zero {len(data)}"
                if not any(data)
                else "    " + (raw_words(data) if len(data) % 4 == 0 else f".byte {', '.join(map(hex, data))}")
            )


def code_lines(instructions: Sequence[AmdInstruction], labels: dict[int, list[str]]) -> Iterator[str]:
    starts = {instruction.address for instruction in instructions}
    targets = {found.target: f".L_{found.target:x}" for found in instructions if found.target in starts}
    for instruction, text in zip(instructions, exact_texts(instructions), strict=True):
        yield from labels.get(instruction.address, ())
        if instruction.address in targets:
            yield f"{targets[instruction.address]}:"
        if instruction.target in targets and not text.startswith(".long"):
            text = f"{text.rpartition(' ')[0]} {targets[instruction.target]}"
        yield f"    {text}"


def _collapsed(lines: Iterator[str]) -> Iterator[str]:
    """Padding between functions is hundreds of equal lines."""
    text = re.sub(
        r"(?m)^(    .*\n)\1{7,}", lambda run: f".rept {run[0].count(chr(10))}\n{run[1]}.endr\n", "\n".join(lines) + "\n"
    )
    yield from text.splitlines()


def listing(
    processor: Processor, code: CodeObject, instructions: Sequence[AmdInstruction], whole: bool
) -> Iterator[str]:
    modes = {"sramecc": code.flags >> 10 & 3, "xnack": code.flags >> 8 & 3}
    features = "".join(f":{name}{'-+'[mode - 2]}" for name, mode in modes.items() if mode >= 2)
    yield f'.amdgcn_target "amdgcn-amd-amdhsa--{processor.name}{features}"'
    yield f".amdhsa_code_object_version {max(code.abi_version + 2, 4)}"
    yield f".set .Llanestep_wave_size, {processor.wave_size}"
    if code.pointers or not whole:
        reason = "holds addresses that the loader fills in" if whole else "shows one kernel"
        yield f'.error "this listing is for reading only: it {reason}"'
    sections = [name for name in (".text", *_DATA_SECTIONS) if code.sections.get(name)]
    yield from (f".set .Llanestep_address{name}, {code.sections[name].start:#x}" for name in sections)
    yield from ("", ".text", ".p2align 8")
    yield from _collapsed(code_lines(instructions, _labels(code, ".text")))
    for name in sections[1:] if whole else ():
        yield from ("", f".section {name},{_DATA_SECTIONS[name]}", *_collapsed(_data_lines(code, name)))
    if whole and code.metadata:
        yield from ("", *metadata_lines(code.metadata))


def is_foreign_listing(text: str) -> bool:
    return bool(_LISTED.search(text)) and not re.search(r"^\s*\.(amdhsa_kernel|kernel)\b", text, re.MULTILINE)


def from_foreign_listing(text: str) -> str:
    """The words of llvm-objdump's, llvm-mc's or RGA's listing, line for line. They carry no kernel descriptors."""
    lines = []
    for line in text.splitlines():
        label, match = re.match(r"\s*[0-9a-f]{16} <([A-Za-z_]\w*)>:", line), _LISTED.search(line)
        if match and match[1]:
            lines.append(".long " + ", ".join("0x" + word for word in match[1].split()))
        else:
            lines.append(f".byte {match[2].rstrip(',')}" if match else f"{label[1]}:" if label else "")
    return "\n".join(lines) + "\n"
