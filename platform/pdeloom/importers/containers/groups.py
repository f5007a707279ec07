"""Several files that are opened as one."""

from dataclasses import dataclass, field

from pdeloom.base.storage import Location


@dataclass(frozen=True, repr=False)
class Group(Location):
    """It stands where its first file does. The others are the later frames, or that file's mesh."""

    others: tuple[Location, ...] = field(hash=False)
    # Of frames: the number in each one's name, which the pieces of one frame share.
    numbers: tuple[float, ...] = field(default=(), hash=False)
    notes: tuple[str, ...] = ()


def members_of(file: Location) -> list[Location]:
    return [Location(file.uri), *file.others] if isinstance(file, Group) else [file]
