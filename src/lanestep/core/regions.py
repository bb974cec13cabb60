"""Intel's way to name some bytes of registers: r8.1<8;4,2>:w."""

import re

from lanestep.core.types import TYPES

REGISTER_BYTES = 32
REGION_TYPES = {
    name: TYPES[ours]
    for name, ours in zip(
        "b ub w uw d ud q uq hf bf f df".split(), "i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64".split(), strict=True
    )
}
Region = tuple[int, int, int]  # vertical stride, width, horizontal stride


def read_region(text: str) -> Region:
    """What stands between < and >."""
    match [int(it) for it in re.findall(r"\d+", text or "1")]:
        case [vertical, width, horizontal]:
            return vertical, max(width, 1), horizontal
        case [width, horizontal] if "," in text:
            return 0, max(width, 1), horizontal
        case [vertical, horizontal] if horizontal:  # of three sources, which leave the width out
            return (vertical, vertical // horizontal, horizontal) if vertical >= horizontal else (horizontal, 1, 0)
        case numbers:
            return [*numbers, 1][0], 1, 0


def region_items(region: Region, channels: int) -> tuple[int, ...]:
    """For each channel, its element, counted from the first."""
    vertical, width, horizontal = region
    return tuple(at // width * vertical + at % width * horizontal for at in range(channels))
