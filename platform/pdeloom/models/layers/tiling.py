"""Arranging tokens over a grid."""

import math


def token_sides(tokens: int, shape: tuple[int, ...]) -> tuple[int, int]:
    """The arrangement of the tokens whose patches are closest to square."""
    if len(shape) == 1:
        return tokens, 1
    options = [(side, tokens // side) for side in range(1, tokens + 1) if tokens % side == 0]
    return min(options, key=lambda o: abs(math.log(o[0] * shape[1] / (o[1] * shape[0]))))
