"""Draw which bytes of its registers an operand touches."""

from collections.abc import Iterator

from lanestep.core.regions import REGISTER_BYTES
from lanestep.targets.intel.instruction import FILES, Operand

_DIGITS = "0123456789abcdefghijklmnopqrstuv"


def picture(operand: Operand, channels: int) -> Iterator[str]:
    """A character for each byte: the channel that has it, or * for several."""
    if operand.file not in FILES or operand.pointer is not None:
        return
    owners: dict[int, str] = {}
    for channel, item in enumerate(operand.items(channels)):
        for at in range(operand.size):
            place = operand.offset + item * operand.size + at
            owners[place] = "*" if place in owners else _DIGITS[channel]
    yield operand.text
    for number in sorted({it // REGISTER_BYTES for it in owners}):
        cells = "".join(
            owners.get(number * REGISTER_BYTES + at, ".") + " " * (at % 4 == 3) for at in range(REGISTER_BYTES)
        )
        yield f"  {operand.file + str(number):>5}  {cells.rstrip()}"
