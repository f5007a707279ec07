from pdeloom.base.settings import Settings, descriptions


class Network(Settings):
    """Not the description of a setting."""

    width: int = 8
    """Channels in each
    hidden layer."""
    depth: int = 2
    """Number of blocks."""
    dropout: float = 0.0


class WideNetwork(Network):
    width: int = 64
    depth: int = 4
    """Number of wide blocks."""


def test_descriptions_are_inherited_unless_a_subclass_gives_its_own():
    assert descriptions(WideNetwork) == {
        "width": "Channels in each hidden layer.",
        "depth": "Number of wide blocks.",
        "dropout": "",
    }
