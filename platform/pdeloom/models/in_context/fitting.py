"""The next second difference in time, by least squares on the last one.

A change obeys the equation linearised about the state. So the coefficients of a few stencils, which
took the history to its newest frame, take that a frame further. No forcing that holds still enters.
"""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.fields.description import Grid
from pdeloom.models.layers.derivatives import derivatives

# As if each term had this much noise, relative to what is fitted. It keeps the stencils tame.
_RIDGE = 1e-2


def fitted_bends(
    both: Float[Tensor, "stream 2 3 point"],
    slopes: Float[Tensor, "stream 2 derivative 3 point"],
    sizes: Float[Tensor, "stream 3 1"],
    grid: Grid,
    fields: int,
    held: Callable[[Tensor], Tensor],
) -> tuple[Float[Tensor, "stream 2 point"], Float[Tensor, "stream 2 1"]]:
    """By the linear terms alone, and by all. Then the share of the last one that each misses."""
    spread, change, bend = sizes[:, :, None].split(1, 1)
    units = torch.stack([spread, change, change], 2)[..., 0]
    u, d, b = (both / units).split(1, 2)
    du, dd, db = (slopes[:, :, : 2 * grid.ndim] / units[:, :, None]).unbind(3)
    higher = derivatives(dd[:, :, 1::2].sum(2), grid, grid.shape)[:, : 2 * grid.ndim].movedim(1, 2)
    own = torch.cat([d, dd], 2)
    by_field = own.unflatten(0, (-1, fields))
    others = [by_field.roll(shift, 1).flatten(0, 1) for shift in range(1, fields)]
    linear = [own, b, db, higher, *others]
    products = [u * own, u * u * d, du[:, :, ::2] * d, du[:, :, ::2] * dd[:, :, ::2]]
    before, now = torch.cat([*linear, *products], 2).unbind(1)
    before, target, points = held(before), held(b[:, 1]), both.shape[-1]

    gram, moments = before @ before.mT / points, before @ target.mT / points
    ridge = _RIDGE * (bend / change)[:, 0] ** 2 + 1e-6
    gram = gram + ridge * torch.eye(gram.shape[-1], device=gram.device)
    count = sum(part.shape[2] for part in linear)
    few = torch.linalg.solve_ex(gram[:, :count, :count], moments[:, :count])[0]
    few = torch.nn.functional.pad(few, (0, 0, 0, gram.shape[-1] - count))
    weights = torch.cat([few, torch.linalg.solve_ex(gram, moments)[0]], 2).mT
    missed = ((weights @ before - target).square().mean(2, True) + 1e-20).sqrt()
    return weights @ now * change[:, 0], missed * (change / bend)[:, 0]
