"""What the invocations of a subgroup do together."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

from lanestep.core.errors import UnsupportedError
from lanestep.lanes.functions import ACTIVE, LANE, ballot, count_ones, first_active, fold, halves, join, pick
from lanestep.lanes.values import U32, U64, Type, Value, const, select
from lanestep.targets.portable.maths import greatest, highest_one, in_all_lanes, least, lowest_one
from lanestep.targets.spirv.binary import Op
from lanestep.targets.spirv.grammar import enumerant
from lanestep.targets.spirv.meanings.memory import scope_of
from lanestep.targets.spirv.meanings.rules import meaning
from lanestep.targets.spirv.values import Values

# How the operands are read, how two are combined, and what leaves one as it is.
_REDUCTIONS: dict[str, tuple[str, Callable[[Value, Value], Value], Callable[[Type], float]]] = {
    "IAdd": ("u", operator.add, lambda it: 0), "FAdd": ("f", operator.add, lambda it: 0.0),
    "IMul": ("u", operator.mul, lambda it: 1), "FMul": ("f", operator.mul, lambda it: 1.0),
    "SMin": ("s", least, lambda it: it.highest), "UMin": ("u", least, lambda it: it.highest),
    "SMax": ("s", greatest, lambda it: it.lowest), "UMax": ("u", greatest, lambda it: 0),
    "FMin": ("f", least, lambda it: math.inf), "FMax": ("f", greatest, lambda it: -math.inf),
    "BitwiseAnd": ("u", operator.and_, lambda it: -1), "BitwiseOr": ("u", operator.or_, lambda it: 0),
    "BitwiseXor": ("u", operator.xor, lambda it: 0), "LogicalAnd": ("u", operator.and_, lambda it: 1),
    "LogicalOr": ("u", operator.or_, lambda it: 0), "LogicalXor": ("u", operator.xor, lambda it: 0),
}  # fmt: skip
_SOURCES: dict[str, Callable[[Value], Value]] = {
    "GroupBroadcast GroupNonUniformBroadcast GroupNonUniformShuffle SubgroupReadInvocationKHR": lambda it: it,
    "GroupNonUniformShuffleXor": lambda it: LANE ^ it,
    "GroupNonUniformShuffleUp": lambda it: LANE - it,
    "GroupNonUniformShuffleDown": lambda it: LANE + it,
    "GroupNonUniformQuadBroadcast": lambda it: LANE & ~3 | it & 3,
    "GroupNonUniformQuadSwap": lambda it: LANE ^ it + 1,
}


def _operands(values: Values, op: Op) -> Sequence[int]:
    """Without the scope."""
    if op.name.startswith("OpSubgroup"):
        return op.words
    if (scope := scope_of(values, op.words[0])) != "Subgroup":
        raise UnsupportedError(f"{op.name} for the scope {scope} has no meaning yet")
    return op.words[1:]


def _counted(operation: int, lane: Value, cluster: int) -> Value:
    """Whether `lane` is among those that go into a result."""
    kind = enumerant("GroupOperation", operation)
    tests = {"InclusiveScan": lane <= LANE, "ExclusiveScan": lane < LANE, "Reduce": lane == lane}
    return tests[kind] if kind != "ClusteredReduce" else (lane ^ LANE) < cluster


def collective(names: str, kinds: str, formula: Callable[..., Sequence[Value]]) -> None:
    """The formula also gets the mask of all lanes."""

    @meaning(names)
    def apply(values: Values, op: Op) -> None:
        with values.emitter.step() as work:
            given = [work.get_all(values[it], kind) for it, kind in zip(_operands(values, op), kinds, strict=True)]
            work.put_all(values[op.result], formula(*given, const((1 << values.emitter.wave_size) - 1, U64)))


@meaning(" ".join(f"GroupNonUniform{it}" + f" Group{it}" * (it[1:] in ("Add", "Min", "Max")) for it in _REDUCTIONS))
def reduction(values: Values, op: Op) -> None:
    kind, combine, neutral = _REDUCTIONS[op.name.removeprefix("OpGroup").removeprefix("NonUniform")]
    operation, operand, *sizes = _operands(values, op)

    def total(x: Value) -> Value:
        def add_lane(lane: Value, so_far: Value) -> list[Value]:
            counts = (ballot(ACTIVE) >> lane & 1 != 0) & _counted(operation, lane, sum(map(values.number, sizes)))
            return [select(counts, combine(so_far, pick(x, lane)), so_far)]

        return fold(values.emitter.wave_size, [const(neutral(x.type), x.type)], add_lane)[0]

    for result, cell in zip(values[op.result], values[operand], strict=True):
        with values.emitter.step(inexact=op.name.endswith(("FAdd", "FMul"))) as work:  # the order is the chip's choice
            work.put(result, total(work.get(cell, kind)))


@meaning("GroupNonUniformBallotBitCount")
def bit_count(values: Values, op: Op) -> None:
    operation, operand = _operands(values, op)
    ends = {"InclusiveScan": LANE + 1, "ExclusiveScan": LANE}
    end = ends.get(enumerant("GroupOperation", operation), const(values.emitter.wave_size, U32))
    with values.emitter.step() as work:
        work.put(values[op.result][0], count_ones(_mask(work.get_all(values[operand])) & ~(const(-1, U64) << end)))


def _mask(words: Sequence[Value]) -> Value:
    return join(words[0], words[1])


@meaning("GroupNonUniformAllEqual SubgroupAllEqualKHR")
def all_equal(values: Values, op: Op) -> None:
    (operand,) = _operands(values, op)
    with values.emitter.step() as work:
        parts = work.get_all(values[operand], "f" if values.shape_of(operand).type.is_float else "u")
        work.put(values[op.result][0], in_all_lanes(reduce(Value.__and__, (it == first_active(it) for it in parts))))


def _shuffle(source: Callable[[Value], Value]) -> Callable[..., list[Value]]:
    return lambda x, operand, _: [pick(it, source(operand[0].to(U32))) for it in x]


for _names, _source in _SOURCES.items():
    collective(_names, "uu", _shuffle(_source))
collective("GroupNonUniformElect", "", lambda _: [first_active(LANE) == LANE])
collective("GroupNonUniformAll GroupAll SubgroupAllKHR", "b", lambda x, _: [in_all_lanes(x[0])])
collective("GroupNonUniformAny GroupAny SubgroupAnyKHR", "b", lambda x, _: [~in_all_lanes(~x[0])])
collective("GroupNonUniformBroadcastFirst SubgroupFirstInvocationKHR", "u", lambda x, _: [*map(first_active, x)])
collective(
    "GroupNonUniformBallot SubgroupBallotKHR", "b", lambda x, _: [*halves(ballot(x[0] & ACTIVE)), *[const(0, U32)] * 2]
)
collective("GroupNonUniformInverseBallot", "u", lambda x, _: [_mask(x) >> LANE & 1])
collective("GroupNonUniformBallotBitExtract", "uu", lambda x, at, _: [_mask(x) >> at[0] & 1])
collective("GroupNonUniformBallotFindLSB", "u", lambda x, lanes: [lowest_one(_mask(x) & lanes)])
collective("GroupNonUniformBallotFindMSB", "u", lambda x, lanes: [highest_one(_mask(x) & lanes)])
