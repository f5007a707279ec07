"""The flags that say how to read a user's file, shared by every command that reads one."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

# By the name of the setting in ImportOptions: its type, how its value is written, and its help.
_FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "key": (list[str], "NAME", "The array to read. Repeat it, or use commas, for several fields."),
    "axes": (str, "AXES", "The array's axes in order, of sample,time,field,x,y,z or point."),
    "points": (str, "NAME", "A mesh's coordinates: an array [point, dimension], or one per axis."),
    "cells": (str, "NAME", "A mesh's cells, as [cell, corner]."),
    "dt": (float, "DT", "Time between the file's frames."),
    "resample": (float, "DT", "Interpolate the frames to even steps of this length."),
    "boundary": (str, "KIND", "periodic, wall, open or unknown; or one per axis: periodic,wall."),
    "domain": (str, "LOW:HIGH", "The domain; or one per axis: 0:1,-2:2."),
    "start_time": (float, "T", "Time of the file's first frame."),
    "name": (str, "NAME", "The source's name. Default: the file's."),
    "fields": (str, "NAMES", "New names for all fields, in order."),
    "only": (str, "NAMES", "Keep only these fields, in this order."),
    "inputs": (list[str], "NAMES", "Arrays or fields that are given to the model, not predicted."),
    "input_axes": (list[str], "NAME=AXES", "An input's axes, if its shape fits in several ways."),
    "parameters": (str, "FILE.csv", "A table: each run's file or folder, then its parameters."),
    "ignore": (list[str], "NAMES", "Fields, inputs or coefficients to leave out."),
    "mask_value": (float, "V", "Cells with this value in every frame hold no data."),
    "fill_value": (float, "V", "A value for cells that are missing in only some frames."),
    "offset": (list[str], "FIELD=X,Y", "Where in its cell a field lies, from 0 to 1: u=1,0.5."),
    "vector": (list[str], "NAME=FIELDS", "Fields that form a vector: velocity=u,v."),
    "divergence_free": (list[str], "VECTOR", "Claim that a vector has no divergence."),
    "conserved": (list[str], "FIELD", "Claim that a field's total does not change."),
    "bounds": (list[str], "FIELD=LOW:HIGH", "Claim that a field stays within these: c=0:1, h=0:."),
    "equation": (str, "NAME", "The equation's name."),
    "coefficient": (list[str], "NAME=VALUE", "A coefficient, or a parameter to predict with."),
    "samples": (str, "SLICE", "Trajectories to keep of each file, as START:STOP:STEP."),
    "frames": (str, "SLICE", "Frames to keep, as START:STOP:STEP."),
    "x": (str, "SLICE", "Points to keep along x, as START:STOP:STEP."),
    "y": (str, "SLICE", "Points to keep along y, as START:STOP:STEP."),
    "z": (str, "SLICE", "Points to keep along z, as START:STOP:STEP."),
    "end_point": (str, "WHAT", "A repeated periodic end point: auto, drop or keep."),
    "validation_share": (float, "SHARE", "Share for validation, if the files have none."),
    "test_share": (float, "SHARE", "Share for testing, if the files have none."),
}


def with_reading_flags(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command these flags. Those that were passed arrive in its parameter `flags`."""

    @wraps(function)
    def command(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _FLAGS}
        function(**arguments, flags={k: v for k, v in given.items() if v is not None})

    own = inspect.signature(function).parameters
    parameters = [parameter for name, parameter in own.items() if name != "flags"]
    for name, (kind, metavar, text) in _FLAGS.items():
        option = typer.Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
            )
        )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
