"""Recognise the constants with which compilers divide."""

from collections.abc import Sequence

_DIVISOR_BITS = 14


def divisor_of(magic: int, shifts: Sequence[int]) -> int | None:
    """The number that `x * magic >> 32 + shift` divides by, for one of the shifts."""
    # A factor of 33 bits leaves out the top one, and makes up for it with a halving. Its divisor is odd.
    long = [(magic + 2**32, 2 << 32 + shift) for shift in range(_DIVISOR_BITS) if 1 in shifts]
    for factor, scale in (*long, *((magic, 1 << 32 + shift) for shift in shifts if 0 <= shift < 32)):
        divisor = round(scale / factor)
        is_likely = 2 < divisor < 1 << _DIVISOR_BITS and divisor & divisor - 1 and magic > 1 << 16
        if is_likely and factor == -(-scale // divisor):
            return divisor
    return None
