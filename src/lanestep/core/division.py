"""Recognise the constants with which compilers divide."""

from collections.abc import Iterable


def divisor_of(magic: int, shifts: Iterable[int]) -> int | None:
    """The number that `x * magic >> 32 + shift` divides by, for one of the shifts. A 33rd bit may be implied."""
    for shift in (it for it in shifts if 0 <= it < 32):
        for factor, scale in ((magic, 1 << 32 + shift), (magic + 2**32, 2 << 32 + shift)):
            divisor = round(scale / factor)
            if 2 < divisor < 1 << 14 and divisor & divisor - 1 and magic > 1 << 16 and factor == -(-scale // divisor):
                return divisor
    return None
