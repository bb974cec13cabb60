"""Arithmetic that more than one of the languages has."""

import math
from collections.abc import Sequence
from functools import reduce

from lanestep.lanes.floats import HALF, Rounding, is_nan, round_whole, to_integer, unpack
from lanestep.lanes.functions import ACTIVE, ballot, clamp, intrinsic, leading_zeros, quotient, trailing_zeros
from lanestep.lanes.naming import named
from lanestep.lanes.values import F32, I32, U32, Type, Value, select
from lanestep.targets.portable.cells import half_bits

Vector = Sequence[Value]


def floor(x: Value) -> Value:
    return round_whole(x, Rounding.DOWN)


def root(x: Value) -> Value:
    return intrinsic("sqrt", x)


@named("min({a}, {b})", "min and max of floats pass over a NaN")
def least(a: Value, b: Value) -> Value:
    return select((b < a) | is_nan(a) if a.type.kind == "f" else b < a, b, a)


@named("max({a}, {b})", "min and max of floats pass over a NaN")
def greatest(a: Value, b: Value) -> Value:
    return select((b > a) | is_nan(a) if a.type.kind == "f" else b > a, b, a)


@named("sign({x})")
def sign(x: Value) -> Value:
    return select(x > 0, x.like(1), select(x < 0, -1, x))


def saturated(x: Value, type: Type) -> Value:
    return clamp(x, max(type.lowest, x.type.lowest), min(type.highest, x.type.highest)).to(type)


def in_all_lanes(condition: Value) -> Value:
    """Of those that are active."""
    return ballot(~condition & ACTIVE) == 0


def remainder(a: Value, b: Value) -> Value:
    """It has the sign of `a`."""
    return a - quotient(a, b) * b


@named("high_half({a} * {b})")
def high_product(a: Value, b: Value) -> Value:
    wide = Type(a.type.kind, 2 * a.type.bits)
    return (a.to(wide) * b.to(wide) >> a.type.bits).to(a.type)


@named("lowest_one({x})", "the place of a bit that is not there is -1")
def lowest_one(x: Value) -> Value:
    return select(x == 0, -1, trailing_zeros(x))


@named("highest_one({x})", "the place of a bit that is not there is -1; in a negative number, zeros count")
def highest_one(x: Value) -> Value:
    return x.type.bits - 1 - leading_zeros(select(x < 0, ~x, x) if x.type.kind == "i" else x)


def bit_field(x: Value, start: Value, count: Value) -> Value:
    start, count = start.to(x.type), count.to(x.type)
    return select(count == 0, 0, x << x.type.bits - count - start >> x.type.bits - count)


def with_bit_field(x: Value, field: Value, start: Value, count: Value) -> Value:
    mask = ~(x.like(-1) << count) << start
    return x & ~mask | field << start & mask


def dot(a: Vector, b: Vector, count: int | None = None) -> Value:
    return reduce(Value.__add__, (a[at] * b[at] for at in range(count or len(a))))


def cross(a: Vector, b: Vector, at: int) -> Value:
    return a[(at + 1) % 3] * b[(at + 2) % 3] - a[(at + 2) % 3] * b[(at + 1) % 3]


def packed(parts: Vector, count: int, kind: str) -> Value:
    """The first `count` floats in a word: as halves, or as signed or unsigned fractions."""
    bits, word = 32 // count, None
    for at in range(count):
        x, scale = parts[at], (1 << bits - (kind == "s")) - 1
        if kind == "h":
            field = half_bits(x)
        else:
            field = to_integer(clamp(x, -1.0 * (kind == "s"), 1.0) * scale, I32, Rounding.NEAREST).view(U32)
        field = field.field(0, bits) << at * bits
        word = field if word is None else word | field
    assert word is not None
    return word


def unpacked(word: Value, at: int, count: int, kind: str) -> Value:
    bits = 32 // count
    if kind == "h":
        return unpack(word.view(U32) >> at * bits, HALF)
    field = word.view(I32 if kind == "s" else U32).field(at * bits, bits).to(F32)
    return clamp(field / ((1 << bits - (kind == "s")) - 1), -1.0, math.inf)
