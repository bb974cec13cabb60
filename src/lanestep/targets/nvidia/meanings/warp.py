"""Special registers, and instructions that look across the lanes of a warp."""

import operator
from collections.abc import Callable

from lanestep.engine.memory import LOCAL_WINDOW, SHARED_WINDOW
from lanestep.lanes.functions import (
    ACTIVE,
    LANE,
    any_active,
    ballot,
    first_active,
    fold,
    halves,
    maximum,
    minimum,
    pick,
    table,
    thread_index,
    wave_property,
)
from lanestep.lanes.values import I32, U32, U64, Value, const, select
from lanestep.targets.nvidia.machine import WARP_SIZE
from lanestep.targets.nvidia.meanings.integer import COMBINE
from lanestep.targets.nvidia.meanings.operation import ZERO, Operation, meaning

_CLOCK = wave_property("clock")
_SPECIAL_REGISTERS: dict[str, Value] = {
    **{f"SR_TID.{name}": thread_index(axis) for axis, name in enumerate("XYZ")},
    **{f"SR_CTAID.{name}": wave_property(f"block_{name.lower()}").to(U32) for name in "XYZ"},
    "SR_LANEID": LANE,
    "SR_EQMASK": 1 << LANE,
    "SR_LTMASK": (1 << LANE) - 1,
    "SR_LEMASK": (2 << LANE) - 1,
    "SR_GTMASK": -2 << LANE,
    "SR_GEMASK": -1 << LANE,
    "SR_SWINHI": const(SHARED_WINDOW >> 32, U32),
    "SR_LWINHI": const(LOCAL_WINDOW >> 32, U32),
    "SR_CgaCtaId": ZERO,  # the block's rank in its cluster, and there are no clusters
    "SRZ": const(0, U64),
}
# On a chip these depend on timing and placement. Here a clock counts the warp's instructions.
_UNPREDICTABLE_REGISTERS: dict[str, Value] = {
    "SR_CLOCKLO": _CLOCK,
    "SR_CLOCKHI": halves(_CLOCK)[1],
    "SR_GLOBALTIMERLO": _CLOCK,
    "SR_GLOBALTIMERHI": halves(_CLOCK)[1],
    "SR_VIRTID": wave_property("index").to(U32) << 8 | LANE,
    "SR_VIRTUALSMID": ZERO,
}


@meaning("S2R", "S2UR", "CS2R")
def read_special_register(op: Operation) -> None:
    result, name = op.take(), op.take().name
    op.inexact = name in _UNPREDICTABLE_REGISTERS
    value = (_SPECIAL_REGISTERS | _UNPREDICTABLE_REGISTERS).get(name)
    if value is None:
        raise op.unsupported(name)
    value = value.to(U64 if op.mnemonic == "CS2R" and not op.has("32") else U32)
    op.put(result, first_active(value) if op.mnemonic == "S2UR" else value)


@meaning("R2UR")
def to_uniform(op: Operation) -> None:
    differs, result, value = op.take_predicate(), op.take(), op.source()
    op.put(result, first_active(value))
    op.put(differs, value != first_active(value))


@meaning("SHFL")
def shuffle(op: Operation) -> None:
    mode = op.option({name: name for name in ("IDX", "UP", "DOWN", "BFLY")})
    in_range, result, (value, distance, bounds) = op.take(), op.take(), op.sources(3)
    distance, segment = distance & 31, bounds.field(8, 5)
    first = LANE & segment
    limit = first | bounds & 31 & ~segment
    lane = {
        "IDX": first | distance & ~segment,
        "UP": LANE - distance,
        "DOWN": LANE + distance,
        "BFLY": LANE ^ distance,
    }[mode]
    valid = lane.view(I32) >= limit.view(I32) if mode == "UP" else lane <= limit
    op.put(result, pick(value, select(valid, lane, LANE)))
    op.put(in_range, valid)


@meaning("VOTE", "VOTEU")
def vote(op: Operation) -> None:
    mask = op.take() if op.remaining[0].kind in ("R", "UR") else None
    result, condition = op.take(), op.predicate()
    some, all_ = any_active(condition), ~any_active(~condition)
    op.put(mask, ballot(condition & ACTIVE).to(U32))
    op.put(result, op.option({"ANY": some, "ALL": all_, "EQ": all_ | ~some}))


@meaning("MATCH")
def match(op: Operation) -> None:
    every = op.option({"ALL": True, "ANY": False})
    agreed, result, value = op.take_predicate(), op.take(), op.source(U64 if op.has("U64") else U32)
    active = ballot(ACTIVE).to(U32)
    if every:
        same = ~any_active(value != first_active(value))
        op.put(result, select(same, active, 0))
        op.put(agreed, same)
        return
    values = table([value])
    (equal,) = fold(WARP_SIZE, [ZERO], lambda lane, found: [found | (value == pick(values, lane)).to(U32) << lane])
    op.put(result, equal & active)


@meaning("REDUX")
def reduce(op: Operation) -> None:
    type = I32 if op.has("S32") else U32
    reductions: dict[str, tuple[Callable[[Value, Value], Value], int]] = {
        "OR": (COMBINE["OR"], 0), "XOR": (COMBINE["XOR"], 0), "SUM": (operator.add, 0),
        "MIN": (minimum, type.highest), "MAX": (maximum, type.lowest),
    }  # fmt: skip
    combine, neutral = op.option(reductions, (COMBINE["AND"], -1))
    result, values = op.take(), table([select(ACTIVE, op.source(type), neutral)])
    op.put(
        result,
        *fold(WARP_SIZE, [const(neutral, type)], lambda lane, so_far: [combine(so_far, pick(values, lane))], True),
    )
