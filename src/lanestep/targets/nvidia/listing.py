"""A cubin as source that assembles again."""

import struct
from collections.abc import Iterator, Sequence

from lanestep.source.declarations import spell_signature
from lanestep.source.outline import SYNTAX_VERSION
from lanestep.targets.nvidia.assembler.padding import padding_after, unpadded_size
from lanestep.targets.nvidia.cubin.image import Image, KernelImage, Variable
from lanestep.targets.nvidia.encoding import control as control_codes
from lanestep.targets.nvidia.encoding.codec import SassInstruction
from lanestep.targets.nvidia.encoding.forms import WORD_BYTES
from lanestep.targets.nvidia.encoding.table import Table
from lanestep.targets.nvidia.hazards.usage import JUMPS, direct_target

_VALUES_PER_LINE = 8
Instructions = Sequence[SassInstruction | None]


def _data(directive: str, name: str, size: int, place: str, data: bytes) -> str:
    unit, code = (4, "I") if size % 4 == 0 else (1, "B")
    text = f"{directive} b{8 * unit} {name}[{size // unit}]{place}"
    if not any(data):
        return text
    values = [f"{value:#0{2 + 2 * unit}x}" for value in struct.unpack(f"<{size // unit}{code}", data)]
    rows = [", ".join(values[start : start + _VALUES_PER_LINE]) for start in range(0, len(values), _VALUES_PER_LINE)]
    return f"{text} = [{rows[0]}]" if len(rows) == 1 else f"{text} = [\n    " + ",\n    ".join(rows) + "]"


def module_lines(image: Image) -> Iterator[str]:
    yield f".syntax {SYNTAX_VERSION}"
    yield f".target {image.arch}"
    variables: dict[str, Variable] = {variable.name: variable for variable in image.globals}
    # The code finds a global by its place in this order.
    for name in dict.fromkeys([*(pointer.symbol for pointer in image.addresses), *variables]):
        found = variables.get(name)
        yield (
            _data(".global", name, found.size, f" align {found.alignment}", found.data) if found else f".extern {name}"
        )
    for found in image.constants:
        yield _data(".constant", found.name, found.size, f" at {found.offset:#x}", found.data)
    for found in (*image.globals, *image.constants):
        for offset, (symbol, addend) in found.pointers.items():
            yield f".pointer {found.name} + {offset} = {symbol} {'-' if addend < 0 else '+'} {abs(addend)}"


def _code_references(code: Instructions) -> dict[int, tuple[int, int]]:
    """For each instruction that names an address in the code: which operand does, and the address."""
    references = {}
    for index, instruction in enumerate(code):
        if instruction and any(field.relative for field in instruction.form.fields):
            references[index] = (len(instruction.operands) - 1, instruction.operands[-1].number)
        if instruction and instruction.mnemonic == "CALL":
            # Nothing marks the return address: it is the nearest move of that number before the call.
            after = instruction.address + WORD_BYTES
            for before in reversed(range(index)):
                move = code[before]
                if move is None or move.mnemonic in ("CALL", "RET"):
                    break
                if "MOV" in (move.mnemonic, *move.modifiers) and move.operands[-1][:2] == ("I", (after,)):
                    references[before] = (len(move.operands) - 1, after)
                    break
    return {
        index: found
        for index, found in references.items()
        if found[1] in range(0, len(code) * WORD_BYTES + 1, WORD_BYTES)
    }


def _has_computed_jumps(code: Instructions) -> bool:
    return any(
        found and found.mnemonic in JUMPS and found.mnemonic != "RET" and direct_target(found) is None for found in code
    )


def _resources(kernel: KernelImage) -> Iterator[str]:
    yield f".kernel {spell_signature(kernel.name, kernel.parameters)}"
    for name in ("registers", "stack", "barriers"):
        if value := getattr(kernel, name):
            yield f".{name} {value}"
    for name in ("max_threads", "required_threads"):
        if sizes := getattr(kernel, name):
            yield f".{name} {', '.join(map(str, sizes))}"
    if kernel.shared:
        yield _data(".shared", "shared", kernel.shared, "", b"")
    if kernel.table:
        yield _data(".table", f"{kernel.name}$table", len(kernel.table), "", kernel.table)


def kernel_lines(table: Table, kernel: KernelImage, code: Instructions, control: bool) -> Iterator[str]:
    yield from _resources(kernel)
    if kernel.obstacle:
        yield f".error this listing is for reading only: {kernel.obstacle}"
    size = unpadded_size(table, kernel.code)
    if kernel.code[size:] == padding_after(table, size) or not control:
        code = code[: size // WORD_BYTES]
    if not control and _has_computed_jumps(code):
        yield "// The control codes stay: this kernel computes addresses, so its code must not move."
        control = True
    references = _code_references(code)
    addresses = sorted({address for _, address in references.values()} - {0})
    labels = {address: f".L_x_{number}" for number, address in enumerate(addresses)}
    for index, instruction in enumerate(code):
        address = index * WORD_BYTES
        if address in labels:
            yield f"{labels[address]}:"
        if instruction is None:
            yield f"    .raw {int.from_bytes(kernel.code[address : address + WORD_BYTES], 'little'):#034x}"
            continue
        if not control:
            instruction = SassInstruction(table, instruction.word & ~control_codes.REUSE_MASK, address)
        position, target = references.get(index, (0, 0))
        text = instruction.spelled({position: f"`({labels[target]})"} if target else None)
        yield f"    {f'{instruction.control} ' * control}/*{address:04x}*/ {text}{instruction.patch()} ;"
    if len(code) * WORD_BYTES in labels:
        yield f"{labels[len(code) * WORD_BYTES]}:"
