"""Arranging tokens over a grid."""

import math


def token_sides(tokens: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The arrangement of the tokens whose patches are closest to square."""
    if len(shape) == 1:
        return tokens, 1
    if len(shape) == 3:
        # A volume gets twice as many, so that the usual 256 make a cube.
        scale = (2 * tokens / math.prod(shape)) ** (1 / 3)
        return tuple(max(1, round(scale * size)) for size in shape)
    options = [(side, tokens // side) for side in range(1, tokens + 1) if tokens % side == 0]
    return min(options, key=lambda o: abs(math.log(o[0] * shape[1] / (o[1] * shape[0]))))
