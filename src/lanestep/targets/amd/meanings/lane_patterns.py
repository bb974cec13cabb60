"""DPP: the first source of an instruction can come from another lane."""

import re
from typing import TYPE_CHECKING

from lanestep.lanes.functions import ACTIVE, LANE, ballot, halves, join, pick
from lanestep.lanes.naming import named
from lanestep.lanes.values import TRUE, U64, Value, select

if TYPE_CHECKING:
    from lanestep.targets.amd.meanings.operation import Operation

_WITH_NUMBER = (
    "row_shl", "row_shr", "row_ror", "wave_shl", "wave_shr", "wave_rol", "wave_ror", "row_bcast", "row_share",
    "row_newbcast", "row_xmask",
)  # fmt: skip


@named("is_active@({lane})")
def is_on(lane: Value) -> Value:
    return (ballot(ACTIVE) >> lane.to(U64)) & 1 != 0


def _source_lane(op: "Operation") -> tuple[Value, Value] | None:
    """Which lane each one reads, and whether there is such a lane."""
    row, column = LANE & ~15, LANE & 15
    for name, size in (("quad_perm", 4), ("dpp8", 8)):
        if name in op.modifiers:
            choices = sum(int(digit) << 4 * at for at, digit in enumerate(re.findall(r"\d", op.modifiers.pop(name))))
            return LANE & -size | op.trace.immediate(choices).field(4 * (LANE & size - 1), 3), TRUE
    for name, flip in (("row_mirror", 15), ("row_half_mirror", 7)):
        if op.has(name):
            return LANE ^ flip, TRUE
    name = next((name for name in _WITH_NUMBER if name in op.modifiers), "")
    if not name:
        return None
    number = op.number(name)
    count = op.trace.immediate(number)
    return {
        "row_shl": (LANE + count, column + count < 16),
        "row_shr": (LANE - count, column >= count),
        "row_ror": (row | (column - count) & 15, TRUE),
        "wave_shl": (LANE + 1, LANE < 63),
        "wave_shr": (LANE - 1, LANE > 0),
        "wave_rol": ((LANE + 1) & 63, TRUE),
        "wave_ror": ((LANE - 1) & 63, TRUE),
        "row_bcast": ((LANE & ~number) - 1, number < LANE),
        "row_xmask": (LANE ^ count, TRUE),
    }.get(name, (row | count, TRUE))


def moved_across_lanes(op: "Operation", bits: Value) -> Value:
    if (found := _source_lane(op)) is None:
        return bits
    lane, valid = found
    zero_fills = op.has("bound_ctrl") or "row_mask" not in op.modifiers
    valid = valid if op.has("fi") else valid & is_on(lane)
    rows, banks = (op.trace.immediate(op.number(name, 15)) for name in ("row_mask", "bank_mask"))
    op.enabled = ((rows >> (LANE >> 4)) & (banks >> LANE.field(2, 2)) & 1 != 0) & (TRUE if zero_fills else valid)
    moved = join(*(pick(half, lane) for half in halves(bits))) if bits.type.bits == 64 else pick(bits, lane)
    return select(valid, moved, 0)
