"""The fields of a form, and the control code in words."""

from collections.abc import Iterator

from lanestep.core.errors import plural
from lanestep.core.manual import BitField
from lanestep.targets.nvidia.encoding import control
from lanestep.targets.nvidia.encoding.codec import SassInstruction
from lanestep.targets.nvidia.encoding.forms import (
    GUARD_MASK,
    MODIFIER,
    OPCODE_MASK,
    Choice,
    Form,
    is_invalid,
    runs_of,
    untagged,
)
from lanestep.targets.nvidia.encoding.operands import atoms

_CONTROL = {"stall": 4, "no yield": 1, "write scoreboard": 3, "read scoreboard": 3, "waits": 6}
_MOST_NAMED = 5


def spellings(choice: Choice) -> list[str]:
    tokens = (untagged(token) for option in choice.options.values() for token in option if not is_invalid(token[1]))
    return list(
        dict.fromkeys("." + text if at == MODIFIER else f"{text.lstrip('=')} on {at + 1}" for at, text in tokens)
    )


def fields_of(form: Form, with_control: bool = True) -> list[BitField]:
    """From the lowest bit up. Operands count from 1."""
    masks = [(OPCODE_MASK, "opcode"), (GUARD_MASK * bool(form.guard), "guard")]
    for index, slot in enumerate(form.slots, 1):
        masks += [
            (it.mask, f"operand {index}: {atom.replace('I', 'number')}")
            for atom, it in zip(atoms(slot.kind), slot.fields, strict=True)
        ]
    for choice in form.choices:
        if names := spellings(choice):
            masks.append((choice.mask, " ".join(names[:_MOST_NAMED] + ["..."] * (len(names) > _MOST_NAMED))))
    start = control.SHIFT
    for name, width in _CONTROL.items() if with_control else ():
        masks.append(((1 << width) - 1 << start, name))
        start += width
    masks.append((form.mask & ~control.MASK & ~control.REUSE_MASK, "fixed for this form"))
    fields, taken = [], 0
    for mask, name in masks:
        fields += [BitField(low + width - 1, low, name) for low, width in runs_of(mask & ~taken)]
        taken |= mask
    return sorted(fields, key=lambda it: it.low)


def control_words(instruction: SassInstruction) -> Iterator[str]:
    code = instruction.control
    if waits := [str(at) for at in range(control.SCOREBOARDS) if code.wait >> at & 1]:
        yield (
            f"first waits until scoreboard{'s' * (len(waits) > 1)} {', '.join(waits)}"
            f" {'are' if waits[1:] else 'is'} zero"
        )
    if code.read != control.NO_SCOREBOARD:
        yield f"holds scoreboard {code.read} up until it has read its sources"
    if code.write != control.NO_SCOREBOARD:
        yield f"holds scoreboard {code.write} up until it has written its result"
    yield (
        f"the warp's next instruction issues"
        f" {plural(code.stall, 'cycle') if code.stall else 'some tens of cycles'} later, at the earliest"
    )
    yield (
        "the scheduler had better run another warp next"
        if code.yields
        else "the scheduler had better stay with this warp"
    )
    if ".reuse" in str(instruction):
        yield "the sources with .reuse stay in a cache for the next instruction"
