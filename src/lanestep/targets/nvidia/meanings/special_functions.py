"""MUFU. The chip interpolates in tables; this gives the true function, rounded, and so marks itself inexact."""

import math
from collections.abc import Callable

from lanestep.lanes import floats
from lanestep.lanes.floats import SINGLE, Rounding, is_nan
from lanestep.lanes.functions import halves, intrinsic, join
from lanestep.lanes.values import F64, Value, select
from lanestep.targets.nvidia.meanings.conversions import FORMATS, float_result, float_source
from lanestep.targets.nvidia.meanings.operation import ZERO, Operation, meaning


def _radians(turns: Value) -> Value:
    return (turns - floats.round_whole(turns, Rounding.ZERO)) * math.tau


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "RCP": lambda x: 1.0 / x,
    "RSQ": lambda x: 1.0 / intrinsic("sqrt", x),
    "SQRT": lambda x: intrinsic("sqrt", x),
    "EX2": lambda x: intrinsic("exp2", x),
    "LG2": lambda x: intrinsic("log2", x),
    "SIN": lambda x: intrinsic("sin", _radians(x)),
    "COS": lambda x: intrinsic("cos", _radians(x)),
    "TANH": lambda x: intrinsic("tanh", x),
}


@meaning("MUFU")
def special_function(op: Operation) -> None:
    op.inexact = True
    result = op.take()
    if name := op.option({"RCP64H": "RCP", "RSQ64H": "RSQ"}, ""):  # on the high word of a double
        operand = op.take()
        value = floats.flush(_FUNCTIONS[name](floats.flush(op.signed(operand, join(ZERO, op.bits(operand)).view(F64)))))
        op.put(result, select(is_nan(value), 0x7FFFFFFF, halves(value)[1]))
        return
    flushes = not {"TANH", "F16"} & {*op.instruction.modifiers}
    function, format = op.option(_FUNCTIONS), op.option(FORMATS, SINGLE)
    value = floats.round_to(function(float_source(op, format, flushes).to(F64)), format, Rounding.NEAREST)
    op.put(result, float_result(floats.flush(value) if flushes else value, format))
