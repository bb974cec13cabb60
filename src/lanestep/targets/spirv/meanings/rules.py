"""How a meaning is registered and applied."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from lanestep.lanes.floats import Rounding
from lanestep.lanes.values import Value
from lanestep.targets.portable.cells import Cell
from lanestep.targets.portable.emitter import Emitter
from lanestep.targets.spirv.binary import Op
from lanestep.targets.spirv.values import Values

Meaning = Callable[[Values, Op], None]
Same = TypeVar("Same", bound=Callable[..., Any])
ROUNDINGS = (Rounding.NEAREST, Rounding.ZERO, Rounding.UP, Rounding.DOWN)  # by their FPRoundingMode


class Wanted(NamedTuple):
    """What a conversion must know about its result."""

    bits: int
    rounding: Rounding | None = None
    saturates: bool = False


class Rule(NamedTuple):
    """For each component. `kinds` has a letter of `as_kind` for each operand; then a w, to be given `Wanted`."""

    kinds: str
    formula: Callable[..., Value | tuple[Value, Value]]
    inexact: bool


MEANINGS: dict[str, Meaning] = {}
RULES: dict[str, Rule] = {}


def full_names(names: str) -> list[str]:
    """GLSL: and OpenCL: say whose the next ones are; before them, the core's."""
    found, prefix = [], "Op"
    for word in names.split():
        prefix = word[:-1] + "_" if word.endswith(":") else prefix
        found += [prefix + word] * (not word.endswith(":"))
    return found


def meaning(names: str) -> Callable[[Same], Same]:
    def register(function: Same) -> Same:
        MEANINGS.update(dict.fromkeys(full_names(names), function))
        return function

    return register


def apply_rule(
    emitter: Emitter, rule: Rule, results: Sequence[Cell], operands: Sequence[Sequence[Cell]], wanted: Wanted
) -> str:
    """A scalar goes with every component of a vector. Second results follow all the first ones. Returns their kind."""
    count = max(map(len, operands))
    for at in range(count):
        with emitter.step(inexact=rule.inexact) as work:
            given = [work.get(it[at % len(it)], kind) for it, kind in zip(operands, rule.kinds, strict=False)]
            found = rule.formula(*given, *[wanted] * rule.kinds.endswith("w"))
            parts = found if isinstance(found, tuple) else [found]
            for cell, value in zip(results[at::count], parts, strict=True):
                work.put(cell, value)
    return parts[0].type.kind.replace("i", "s")


def _by_component(values: Values, op: Op) -> None:
    rule, decorations, results = RULES[op.name], values.declared.decorations[op.result], values[op.result]
    count, roundings = len(rule.kinds.rstrip("w")), decorations.get("FPRoundingMode")
    wanted = Wanted(
        results[0].bits, ROUNDINGS[roundings[0]] if roundings else None, "SaturatedConversion" in decorations
    )
    pointers = op.words[count:]  # one may take a second result
    second = [cell for it in pointers for cell in values.scratch_for(values.pointee(it))]
    apply_rule(values.emitter, rule, [*results, *second], [values[it] for it in op.words[:count]], wanted)
    for pointer in pointers:
        values.store(pointer, second)


def each(names: str, kinds: str, formula: Callable[..., Value | tuple[Value, Value]], inexact: bool = False) -> None:
    RULES.update(dict.fromkeys(full_names(names), Rule(kinds, formula, inexact)))
    meaning(names)(_by_component)


def whole(names: str, kinds: str, formula: Callable[..., Sequence[Value]], inexact: bool = False) -> None:
    """A formula from lists of scalars to such a list."""

    @meaning(names)
    def apply(values: Values, op: Op) -> None:
        with values.emitter.step(inexact=inexact) as work:
            given = [work.get_all(values[it], kind) for it, kind in zip(op.words, kinds, strict=True)]
            work.put_all(values[op.result], formula(*given))
