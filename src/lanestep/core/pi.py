"""The bits of 2 / pi, with which large angles are reduced."""

from functools import cache

_BITS = 1500


@cache
def _fraction() -> int:
    def arctangent_of_inverse(n: int) -> int:
        terms = ((1 - k % 2 * 2) * (1 << _BITS) // ((2 * k + 1) * n ** (2 * k + 1)) for k in range(_BITS // 4))
        return sum(terms, 0)

    return (2 << 2 * _BITS) // (16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239))  # Machin's formula


def two_over_pi(bits: int) -> int:
    """The first `bits` bits after the point, up to 1,400."""
    return _fraction() >> _BITS - bits
