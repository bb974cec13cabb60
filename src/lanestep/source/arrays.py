"""Arrays from formulas such as `(i + j) % 7`, where i, j and k are the indices of an element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanestep.core.errors import ParseError
from lanestep.core.types import Array, ScalarType
from lanestep.source.expressions import Lookup, evaluate

INDICES = ("i", "j", "k")


def _random(shape: tuple[int, ...], seed: int) -> Array:
    """SplitMix64, cut to 24 bits: files must give the same numbers under any NumPy, and f32 holds them exactly."""
    state = (np.arange(1, math.prod(shape) + 1, dtype=np.uint64) + np.uint64(seed << 32)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    state = (state ^ state >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> 27) * np.uint64(0x94D049BB133111EB)
    numbers: Array = ((state ^ state >> 31) >> 40).reshape(shape) / 2.0**24
    return numbers


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": lambda a, b: np.minimum(a, b),
    "max": lambda a, b: np.maximum(a, b),
    "floor": lambda x: np.floor(x).astype(np.int64),
    "sum": lambda x, axis=None: np.sum(x, axis),
    "reshape": lambda x, *shape: np.reshape(x, shape),
    "transpose": lambda x: np.transpose(x),
    **{name: lambda x, name=name: getattr(np, name)(x) for name in ("abs", "sqrt", "exp", "log", "sin", "cos")},
}


def widened(values: Array) -> Array:
    """Formulas compute in 64 bits."""
    return values if values.dtype == np.uint64 else values.astype(np.float64 if values.dtype.kind == "f" else np.int64)


def evaluate_array(text: str, shape: tuple[int, ...], lookup: Lookup, shadowed: frozenset[str] = frozenset()) -> Array:
    """`shadowed` are the user's own names, which win over the indices."""

    def with_indices(name: str) -> Any:
        if name in INDICES[: len(shape)] and name not in shadowed:
            return np.broadcast_to(np.indices(shape, sparse=True)[INDICES.index(name)], shape)
        return lookup(name)

    values = np.asarray(evaluate(text, with_indices, {**FUNCTIONS, "random": lambda seed: _random(shape, seed)}))
    if values.ndim == 0:
        return np.broadcast_to(values, shape)
    if values.size != math.prod(shape):
        raise ParseError(f"this gives {values.size:,} values, where {math.prod(shape):,} are needed", near=text)
    return values.reshape(shape)


def stored_as(type: ScalarType, values: Array, text: str) -> Array:
    try:
        return np.array(type.store(values), order="C")
    except (ValueError, OverflowError, TypeError) as error:
        raise ParseError(str(error), near=text) from None
