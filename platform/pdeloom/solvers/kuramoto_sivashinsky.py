"""The Kuramoto-Sivashinsky equation on a periodic line."""

from pydantic import PositiveFloat
from torch import Tensor

from pdeloom.fields.description import Field, Grid
from pdeloom.fields.symmetry import Orientation
from pdeloom.solvers.equation import CoefficientTensors, Equation, PerTrajectory, Scheme, largest
from pdeloom.solvers.spectral import ExponentialRK4, Modes

# At nu = 1 this step suits the attractor, where |u| stays below this amplitude.
_STEP, _AMPLITUDE = 0.1, 5.0


class KuramotoSivashinsky(Equation):
    """u_t + (u²/2)_x + u_xx + nu u_xxxx = 0."""

    name = "kuramoto_sivashinsky"
    # The equation is translation-invariant, so the collocation points can count as cell centres.
    fields = (Field(name="u", offset=(0.5,), conserved=True),)
    default_domain = ((0, 256),)
    # Only high wavenumbers dissipate energy, so an under-resolved solution grows without bound.
    tail_limit = 0.03

    nu: PositiveFloat = 1.0
    """The hyperviscosity, the coefficient of u_xxxx."""

    def discretise(self, grid: Grid, like: Tensor, given: CoefficientTensors) -> Scheme:
        return _Scheme(self.coefficient("nu", given), grid, like)

    def sign_under(self, turn: Orientation) -> int:
        return turn.determinant


class _Scheme(ExponentialRK4):
    per_trajectory = (*ExponentialRK4.per_trajectory, "_nu")

    def __init__(self, nu: Tensor, grid: Grid, like: Tensor) -> None:
        modes = Modes(grid, like)
        (k,) = modes.k
        super().__init__(modes, k**2 - nu * k**4, like)
        self._nu = nu.flatten().to(like)
        self._kept = modes.constant(modes.kept.double() / grid.points)
        self._derivative = modes.constant(-0.5j * k * modes.kept)

    def nonlinear(self, u_hat: Tensor) -> Tensor:
        u = self.modes.summed(u_hat * self._kept)
        return self.modes.forward(u * u).mul_(self._derivative)

    def step_rate(self, state: Tensor) -> PerTrajectory:
        # Time scales with nu and amplitude with 1/√nu. Rounding to powers of two reuses the
        # weights.
        excess = largest(self.to_fields(state).abs_()) * self._nu.sqrt() / _AMPLITUDE
        return (excess.clamp(min=1).log2() * 4 / 3).ceil().exp2() / (_STEP * self._nu)
