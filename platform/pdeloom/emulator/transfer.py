"""Starting a new emulator from a trained one."""

from collections.abc import Callable, Iterator

from pdeloom.base.errors import UsageError
from pdeloom.emulator.blueprint import Blueprint, KnownSource
from pdeloom.emulator.card import Card, Parent
from pdeloom.emulator.emulator import Emulator
from pdeloom.fields.description import Description
from pdeloom.models.layers.tables import FieldTable

# A parent's statistics serve data whose spread and change are within this factor of them.
_SIMILAR = 4.0


def lender(parent: Emulator, source: Description, as_source: str | None) -> KnownSource | None:
    """The parent's source whose input and output weights a source starts from, if any."""
    if as_source is not None:
        known = parent.known(as_source).description
        if (len(known.fields), known.grid.ndim) != (len(source.fields), source.grid.ndim):
            raise UsageError(
                f"'{source.name}' has the fields {', '.join(source.field_names)} in "
                f"{source.grid.ndim}D, but the parent's '{known.name}' has "
                f"{', '.join(known.field_names)} in {known.grid.ndim}D. Leave out --as-source, "
                "and the fields get new weights."
            )
        return parent.known(as_source)
    if source.name in parent.sources:
        return parent.sources[source.name]
    # A field's name alone says little, but within one equation it means one thing.
    relatives = [
        known
        for known in map(parent.known, parent.blueprint.trained_on)
        if source.equation is not None
        and known.description.equation == source.equation
        and known.description.field_names == source.field_names
    ]
    return relatives[0] if len(relatives) == 1 else None


def lent_fields(parent: Emulator, source: Description, as_source: str | None) -> list[int | None]:
    """For each field, its row in the parent's tables, or None if it is new."""
    if (known := lender(parent, source, as_source)) is None:
        return [None] * len(source.fields)
    first, theirs = (
        parent.blueprint.rows()[known.description.name].start,
        known.description.field_names,
    )
    if as_source is not None and set(theirs) != set(source.field_names):
        return list(range(first, first + len(theirs)))
    return [first + theirs.index(name) if name in theirs else None for name in source.field_names]


def adapt(
    parent: Emulator, wanted: Blueprint, as_source: str | None, say: Callable[[str], None]
) -> Emulator:
    """The parent's weights, with rows added for the fields that it does not know."""
    old_rows = parent.blueprint.rows()
    sources = dict(parent.sources)
    lent: dict[str, list[int | None]] = {
        name: list(range(rows.start, rows.stop)) for name, rows in old_rows.items()
    }
    lines: list[str] = []
    for source in wanted.sources:
        name, known = source.description.name, lender(parent, source.description, as_source)
        lent[name] = lent_fields(parent, source.description, as_source)
        start = old_rows[known.description.name].start if known else 0
        in_order = lent[name] == list(range(start, start + len(lent[name])))
        # The weights expect the statistics that they were trained with.
        keeps = known is not None and in_order and _similar(source, known)
        sources[name] = source.replace(statistics=known.statistics) if known and keeps else source
        lines += _account(source.description, known, lent[name], keeps)

    ancestry = Parent(
        weights_sha256=parent.blueprint.weights_sha256, card=Card.of(parent.blueprint)
    )
    card = Card(parent=ancestry).model_dump(mode="json")
    child = Emulator(wanted.replace(sources=tuple(sources.values()), card=card))
    _copy_weights(parent, child, [row for name in sources for row in lent[name]])

    say(f"Kept from the parent: {', '.join(name for name, _ in child.model.named_children())}.")
    for line in lines:
        say(line)
    if wanted.history != parent.history:
        older = "start unread" if wanted.history > parent.history else "are dropped"
        say(
            f"The history of {parent.history} frames becomes {wanted.history}: the newest keep "
            f"their weights, and older ones {older}."
        )
    return child


def _similar(own: KnownSource, known: KnownSource) -> bool:
    if len(own.description.fields) != len(known.description.fields):
        return False
    ours, theirs = own.statistics, known.statistics
    pairs = zip((*own.scales(), *ours.change), (*known.scales(), *theirs.change), strict=True)
    means = zip(ours.mean, theirs.mean, known.scales(), strict=True)
    return all(a <= _SIMILAR * b and b <= _SIMILAR * a for a, b in pairs) and all(
        abs(a - b) <= scale for a, b, scale in means
    )


def _account(
    source: Description, known: KnownSource | None, rows: list[int | None], keeps_statistics: bool
) -> Iterator[str]:
    kept = [name for name, row in zip(source.field_names, rows, strict=True) if row is not None]
    if known and kept:
        yield (
            f"Kept for '{source.name}': the input and output weights of {', '.join(kept)}"
            f"{', and the statistics' if keeps_statistics else ''}, "
            f"from '{known.description.name}'."
        )
    new = [name for name in source.field_names if name not in kept]
    news = [f"the input and output weights of {', '.join(new)}"] if new else []
    news += [] if keeps_statistics else ["the statistics, from its train split"]
    if known and known.description.grid.shape != source.grid.shape:
        news.append(f"the grid, {list(source.grid.shape)} for {list(known.description.grid.shape)}")
    if news:
        yield f"New for '{source.name}': {'; '.join(news)}."


def _copy_weights(parent: Emulator, child: Emulator, rows: list[int | None]) -> None:
    old = parent.model.state_dict()
    for path, new in child.model.state_dict().items():
        owner, _, name = path.rpartition(".")
        module = child.model.get_submodule(owner)
        # A table's first axis counts fields, and its second may count frames.
        fixed = slice(-1 if isinstance(module, FieldTable) else 0, None)
        if path not in old or old[path].shape[fixed] != new.shape[fixed]:
            raise UsageError(
                f"These data need '{path}' to have the shape {list(new.shape)}, which it has not "
                "in the parent. This architecture cannot be fine-tuned on data that differ so "
                "much: train it from scratch."
            )
        if not isinstance(module, FieldTable):
            new.copy_(old[path])
            continue
        for row, parent_row in enumerate(rows):
            if parent_row is not None:
                module.inherit(name, row, old[path][parent_row])
