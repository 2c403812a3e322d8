"""Fixed-point arithmetic, so that a replay is exact on every machine.

Python's integers do not overflow, so the widths are chosen for the small end alone.
"""

from math import isqrt

BITS = 40
ONE = 1 << BITS
"""The unit of weights, factors, positions and usage."""

TAG_BITS = 2 * BITS + 4
"""Wide enough that a millisecond moves the tag of the heaviest tenant that the settings allow."""

STEP_BITS = 12
STEPS = 1 << STEP_BITS
"""Exponents count in these parts of a halving."""


def _fractions() -> list[int]:
    bits = 2 * BITS
    root = 1 << bits - 1
    for _ in range(STEP_BITS):
        root = isqrt(root << bits)
    powers = [1 << bits]
    while len(powers) < STEPS:
        powers.append(powers[-1] * root >> bits)
    return [power >> BITS for power in powers]


_FRACTIONS = _fractions()


def halve(value: int, steps: int) -> int:
    """`value * 2 ** -(steps / STEPS)`: a table for the exponent's fraction, a shift for the rest."""
    return value * _FRACTIONS[steps % STEPS] >> BITS + (steps >> STEP_BITS)


def span(cost_ms: int, weight: int) -> int:
    """How far a cost moves a tag."""
    return (cost_ms << TAG_BITS) // weight
