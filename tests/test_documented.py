"""Everything that users call or configure is described where it is defined."""

import inspect
import re
from typing import get_args

import pytest

import pdeloom
from pdeloom.base.settings import Settings, descriptions
from pdeloom.data.recipe import CoefficientRange, Recipe
from pdeloom.importers.options import ImportOptions
from pdeloom.models.backbones.registry import PROCESSORS
from pdeloom.models.registry import ARCHITECTURES, built_in
from pdeloom.solvers.registry import SYSTEMS
from pdeloom.sweep.settings import Range, SweepSettings
from pdeloom.training.config import TrainConfig


def public_members(kind):
    """Its methods and properties by name, including those inherited from our own classes."""
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("pdeloom.")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    members = {name: getattr(kind, name) for name in sorted(names)}
    return {
        name: member
        for name, member in members.items()
        if inspect.isroutine(member) or isinstance(member, property)
    }


def arguments(function):
    """Empty for a property, and for what Python, torch or a dataclass has written."""
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(function) or not function.__code__.co_filename.endswith(".py"):
        return []
    names = inspect.signature(function).parameters if "pdeloom" in function.__module__ else ()
    return [name for name in names if name not in ("self", "cls")]


def omissions(label, docstring, names):
    if not docstring:
        return [f"{label} has no docstring"]
    # As an entry under `Args:`, or in backticks. A plain word may be there by chance.
    patterns = {name: rf"`\**{name}`|^\s+(\w+, )*\**{name}(, \w+)*:" for name in names}
    missing = [name for name in names if not re.search(patterns[name], docstring, re.MULTILINE)]
    return [f"{label} does not document {', '.join(missing)}"] if missing else []


@pytest.mark.parametrize("name", pdeloom.__all__)
def test_an_export_documents_its_arguments(name):
    export = getattr(pdeloom, name)
    if inspect.isclass(export):
        constructor = arguments(export.__init__)
        docstring = export.__doc__ and f"{export.__doc__}\n{export.__init__.__doc__}"
        missing = omissions(name, docstring, constructor)
        for method, member in public_members(export).items():
            missing += omissions(f"{name}.{method}", inspect.getdoc(member), arguments(member))
    else:
        missing = omissions(name, export.__doc__, arguments(export))
    assert not missing, "\n".join(missing)


def settings_in(annotation):
    """The settings classes in a type annotation, and those that their fields hold in turn."""
    if inspect.isclass(annotation) and issubclass(annotation, Settings):
        inner = [field.annotation for field in annotation.model_fields.values()]
        return {annotation}.union(*map(settings_in, inner))
    return set().union(*map(settings_in, get_args(annotation)))


# With the classes that a `type`, an equation's name or a range selects, which no annotation names.
ROOTS = [
    TrainConfig,
    *map(built_in, ARCHITECTURES),
    *PROCESSORS.values(),
    SweepSettings,
    Range,
    Recipe,
    CoefficientRange,
    *(kind for system in SYSTEMS.values() for kind in system),
    ImportOptions,
]
SETTINGS = {kind.__name__: kind for root in ROOTS for kind in settings_in(root)}


@pytest.mark.parametrize("name", sorted(SETTINGS))
def test_every_setting_has_a_description(name):
    missing = [field for field, text in descriptions(SETTINGS[name]).items() if not text]
    assert not missing, f"{name}: put a docstring below {', '.join(missing)}"
