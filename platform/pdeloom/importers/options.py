"""What a user can say about a file. Each setting is a flag of `import` and `inspect`."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from pdeloom.base.settings import Settings
from pdeloom.fields.description import Boundary, Description, Name

_AXIS_NAMES = {
    "sample": "sample samples trajectory trajectories traj batch member ensemble realization run",
    "time": "time times t tt frame frames step steps timestep",
    "field": "field fields channel channels component components variable c",
    "x": "x xx lon longitude",
    "y": "y yy lat latitude",
    "z": "z zz",
    "point": "point node",
    "_": "_",
}
_ROLES = {name: role for role, names in _AXIS_NAMES.items() for name in names.split()}


def role_of(name: str) -> str | None:
    """Which of sample, time, field, x, y, z and point a dimension's name stands for."""
    return _ROLES.get(name.strip().lower())


def _listed(given: Any) -> Any:
    items = [given] if isinstance(given, str) else given
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return given
    return [word.strip() for item in items for word in item.split(",")]


def _sliced(given: Any) -> Any:
    if isinstance(given, slice):
        return given.start, given.stop, given.step
    if not isinstance(given, str):
        return given
    parts = [part.strip() or None for part in given.split(":")]
    if len(parts) not in (2, 3):
        raise ValueError(f"write START:STOP or START:STOP:STEP, as in 0:100:2, not '{given}'.")
    return (*parts, None)[:3]


def _assigned(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return given
    if bad := [item for item in given if "=" not in str(item)]:
        raise ValueError(f"write NAME=VALUE, not '{bad[0]}'.")
    pairs = [item.rsplit("=", 1) for item in given]
    names = [name.strip() for name, _ in pairs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"'{twice[0]}' is given twice. Keep one value.")
    return dict(zip(names, (value for _, value in pairs), strict=True))


def _address(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def _ends(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if given.count(":") != 1:
        raise ValueError(
            f"write LOW:HIGH, as in 0:1, or 0: for a lower bound alone, not '{given}'."
        )
    return [end.strip() or None for end in given.split(":")]


Bounds = Annotated[tuple[float | None, float | None], BeforeValidator(_ends)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_listed)]
Slice = Annotated[
    tuple[int | None, int | None, Annotated[int, Field(gt=0)] | None], BeforeValidator(_sliced)
]
Offset = Annotated[tuple[float, ...], BeforeValidator(_listed)]
Share = Annotated[float, Field(ge=0, lt=1)]


class ImportOptions(Settings):
    name: Name | None = None
    key: Names = ()
    axes: Names = ()
    points: Names = ()
    cells: Name | None = None
    fields: Names = ()
    only: Names = ()
    inputs: Names = ()
    input_axes: Annotated[dict[str, Names], BeforeValidator(_assigned)] = {}  # noqa: RUF012
    ignore: Names = ()
    parameters: Annotated[str | None, BeforeValidator(_address)] = None
    mask_value: float | None = None
    fill_value: float | None = None
    dt: PositiveFloat | None = None
    resample: PositiveFloat | None = None
    start_time: float | None = None
    domain: tuple[tuple[float, float], ...] = ()
    boundary: Annotated[tuple[Boundary, ...], BeforeValidator(_listed)] = ()
    offset: Annotated[dict[str, Offset], BeforeValidator(_assigned)] = {}  # noqa: RUF012
    vector: Annotated[dict[str, Names], BeforeValidator(_assigned)] = {}  # noqa: RUF012
    divergence_free: Names = ()
    conserved: Names = ()
    bounds: Annotated[dict[str, Bounds], BeforeValidator(_assigned)] = {}  # noqa: RUF012
    equation: Name | None = None
    coefficient: Annotated[dict[str, float], BeforeValidator(_assigned)] = {}  # noqa: RUF012
    samples: Slice = (None, None, None)
    frames: Slice = (None, None, None)
    x: Slice = (None, None, None)
    y: Slice = (None, None, None)
    z: Slice = (None, None, None)
    end_point: Literal["auto", "drop", "keep"] = "auto"
    drop_non_finite: bool = False
    keep_absurd: bool = False
    validation_share: Share | None = None
    test_share: Share | None = None

    @field_validator("axes")
    @classmethod
    def _roles(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        roles = tuple(role_of(name) or "" for name in names)
        for name, role in zip(names, roles, strict=True):
            if not role:
                raise ValueError(
                    f"'{name}' is not an axis. Use sample, time, field, x, y, z or point."
                )
            if role == "point" and not {"x", "y", "z"}.isdisjoint(roles):
                raise ValueError("data lie on a grid or on points. Name x, y and z, or point.")
            if role not in ("_", "field") and roles.count(role) > 1:
                raise ValueError(f"'{role}' is there twice. Name each axis once.")
        return roles

    @field_validator("input_axes")
    @classmethod
    def _input_roles(cls, given: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        return {name: cls._roles(axes) for name, axes in given.items()}

    @field_validator("domain", mode="before")
    @classmethod
    def _intervals(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        intervals = [interval.split(":") for interval in given.split(",")]
        if any(len(interval) != 2 for interval in intervals):
            raise ValueError(f"write LOW:HIGH for each axis, as in 0:1,-2:2, not '{given}'.")
        return intervals

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.validation_share or 0) + (self.test_share or 0) >= 1:
            raise ValueError("the validation and test shares leave nothing to train on.")
        for name, (low, high) in self.bounds.items():
            if low is not None and high is not None and low >= high:
                raise ValueError(
                    f"the bounds of '{name}' are {low:g}:{high:g}. Put the lower first."
                )
        return self

    @property
    def model(self) -> Description | None:
        """The model's source, if the file is read to start a prediction from."""
        return None

    @property
    def wanted_inputs(self) -> tuple[str, ...]:
        return (*self.inputs, *self.input_axes, *(self.model.input_names if self.model else ()))

    def cut(self, axis: str) -> slice:
        """The part of an axis that is kept."""
        cuts = {"sample": self.samples, "time": self.frames, "x": self.x, "y": self.y, "z": self.z}
        return slice(*cuts[axis])


class StartOptions(ImportOptions):
    """One frame is then enough, and the model says which arrays are fields and which inputs."""

    known: Description
    # As in the import of the model's data. See `FileLayout`.
    roles: dict[str, str] = {}  # noqa: RUF012
    renamed: dict[str, str] = {}  # noqa: RUF012
    closed: tuple[str, ...] | None = None
    # The model has no mask, or knows its own, so --fill-value applies to every missing cell.
    fills_all: bool = False

    @property
    def model(self) -> Description:
        return self.known
