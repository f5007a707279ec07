"""Starting a new emulator from a trained one."""

from collections.abc import Callable

from pdeloom.base.errors import UsageError
from pdeloom.emulator.blueprint import Blueprint
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.matching import check_fields
from pdeloom.models.layers.tables import FieldTable


def adapt(
    parent: Emulator, wanted: Blueprint, as_source: str | None, say: Callable[[str], None]
) -> Emulator:
    """The parent's weights, with rows added for the fields that it does not know."""
    sources, donors = dict(parent.sources), {name: name for name in parent.sources}
    for source in wanted.sources:
        name = source.description.name
        if as_source is not None:
            lender = parent.known(as_source)
            check_fields(source.description, lender.description, any_resolution=True)
            source, donors[name] = source.replace(statistics=lender.statistics), as_source
        sources[name] = source
    child = Emulator(wanted.replace(sources=tuple(sources.values())))

    rows, parent_rows = child.blueprint.rows(), parent.blueprint.rows()
    inherited: dict[int, int] = {}
    for name, donor in donors.items():
        theirs = parent.sources[donor].description.field_names
        for index, field in enumerate(sources[name].description.field_names):
            if donor == as_source and name in wanted.trained_on:
                inherited[rows[name].start + index] = parent_rows[donor].start + index
            elif field in theirs:
                inherited[rows[name].start + index] = parent_rows[donor].start + theirs.index(field)
    _copy_weights(parent, child, inherited)

    say(f"Kept from the parent: {', '.join(name for name, _ in child.model.named_children())}.")
    for name in wanted.trained_on:
        for index, field in enumerate(sources[name].description.field_names):
            known = rows[name].start + index in inherited
            origin = f"kept from '{donors[name]}'" if known else "new"
            say(f"Input and output weights of {name}: {field}: {origin}.")
    if wanted.history != parent.history:
        say(
            f"History {parent.history} becomes {wanted.history}: the newest frames keep their weights."
        )
    return child


def _copy_weights(parent: Emulator, child: Emulator, inherited: dict[int, int]) -> None:
    old = parent.model.state_dict()
    for path, new in child.model.state_dict().items():
        owner, _, name = path.rpartition(".")
        module = child.model.get_submodule(owner)
        is_table = isinstance(module, FieldTable)
        # A table's first axis counts fields, and its second may count frames.
        if (
            path not in old
            or old[path].shape[-1 if is_table else 0 :] != new.shape[-1 if is_table else 0 :]
        ):
            raise UsageError(
                f"The parent model has no '{path}' of shape {list(new.shape)}. Fine-tuning keeps "
                "the architecture: leave out the `model` settings that change it."
            )
        if isinstance(module, FieldTable):
            for row, parent_row in inherited.items():
                module.inherit(name, row, old[path][parent_row])
        else:
            new.copy_(old[path])
