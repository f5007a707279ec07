"""An equation put together from named terms, for up to three fields. See docs/solvers.md."""

import re
from collections.abc import Iterator
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import ConfigDict, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from pdeloom.base.errors import suggest
from pdeloom.fields.description import AXES, Boundary, Field, Grid
from pdeloom.fields.symmetry import Orientation
from pdeloom.solvers.equation import CoefficientTensors, Equation, Scheme

FIELDS = "uvw"
# The total order of the derivatives in each term.
ORDERS = {
    "advection": 1,
    "diffusion": 2,
    "dispersion": 3,
    "hyperdiffusion": 4,
    "convection": 1,
    "gradient_norm": 2,
    "reaction": 0,
}
ALONG_AN_AXIS = ("advection", "diffusion", "dispersion", "convection")
_NAME = re.compile(rf"(?:([{FIELDS}])_)?({'|'.join(ORDERS)})(?:_(\w+))?")


class Term(NamedTuple):
    # None applies the term to every field.
    field: str | None
    kind: str
    # An axis, or none for all of them; for a reaction, its factors.
    detail: str
    name: str
    value: float


class Terms(Equation):
    """u_t = speed (-advection u_x + diffusion Δu - dispersion u_xxx - hyperdiffusion Δ²u
    - convection u u_x - gradient_norm |∇u|² / 2 + reactions), with x in units of `length`.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float]
    discards: ClassVar[bool] = True

    walls: Literal["none", "no_flux", "zero"] = "none"
    """The boundary condition: "none" is periodic, "no_flux" Neumann and "zero" Dirichlet."""
    speed: PositiveFloat = 1.0
    """A factor on every term, which rescales time."""
    length: PositiveFloat = 1.0
    """A factor on every spatial derivative, which rescales space."""
    most_steps: PositiveInt = 10_000
    """A recipe rejects a trajectory that needs more steps than this between two frames."""
    most_growth: PositiveFloat = 10.0
    """A recipe rejects a trajectory whose peak exceeds this times its initial peak, or times 1."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        axes = AXES[: len(self.default_domain)]
        if not (names := self.__pydantic_extra__):
            raise ValueError("it has no term. Give some, as {diffusion: 0.01, convection: 1}.")
        for name in names:
            if not (found := _NAME.fullmatch(name)):
                known = [*ORDERS, *type(self).model_fields]
                raise ValueError(f"there is no term '{name}'. {suggest(name, known)}")
            field, kind, detail = found.groups()
            if kind == "reaction":
                if not field or not re.fullmatch(rf"1|[{FIELDS}]{{1,5}}", detail or ""):
                    raise ValueError(
                        f"write '{name}' with its field and up to five factors, as "
                        "v_reaction_uvv for u v² in the equation of v, or u_reaction_1."
                    )
            elif detail and (kind not in ALONG_AN_AXIS or detail not in axes):
                endings = " or ".join(f"_{axis}" for axis in axes) * (kind in ALONG_AN_AXIS)
                raise ValueError(f"'{name}': {kind} may end in {endings or 'nothing more'}.")
            elif kind == "dispersion" and self.walls != "none" and names[name]:
                raise ValueError(
                    "dispersion needs a third boundary condition at walls. Set walls: none."
                )
        return self

    def terms(self) -> Iterator[Term]:
        for name, value in self.__pydantic_extra__.items():
            field, kind, detail = _NAME.fullmatch(name).groups()  # type: ignore[union-attr]
            yield Term(field, kind, detail or "", name, value)

    @property
    def fields(self) -> tuple[Field, ...]:  # type: ignore[override]
        terms = list(self.terms())
        named = "".join(f"u{term.field or ''}{term.detail}" for term in terms)
        last = max(FIELDS.find(letter) for letter in named)
        keeping = {"none": (*ALONG_AN_AXIS, "hyperdiffusion"), "zero": ()}
        keeping["no_flux"] = ("diffusion", "hyperdiffusion")
        moving = {t.field for t in terms if t.value and t.kind not in keeping[self.walls]}
        centre = (0.5,) * len(self.default_domain)
        return tuple(
            Field(name=name, offset=centre, conserved=moving.isdisjoint((name, None)))
            for name in FIELDS[: last + 1]
        )

    @property
    def boundary(self) -> Boundary:  # type: ignore[override]
        return "periodic" if self.walls == "none" else "wall"

    def discretise(self, grid: Grid, like: Tensor, given: CoefficientTensors) -> Scheme:
        from pdeloom.solvers.terms_scheme import TermsScheme

        return TermsScheme(self, grid, like, given)

    def sign_under(self, turn: Orientation) -> int | None:
        terms = [term for term in self.terms() if term.value]
        mirrors = any(turn.mirrors) and any(ORDERS[term.kind] % 2 for term in terms)
        swaps = turn.swap and any(term.detail in AXES for term in terms)
        return None if mirrors or swaps else 1


class Terms1D(Terms):
    name = "terms_1d"
    default_domain = ((0, 1),)


class Terms2D(Terms):
    name = "terms_2d"
    default_domain = ((0, 1), (0, 1))


class Terms3D(Terms):
    name = "terms_3d"
    default_domain = ((0, 1), (0, 1), (0, 1))
