"""Put a model into the package as builtin:base: python jobs/package_base.py MODEL

Its card loses what only meant something where it was trained, and its hashes of the corpus.
"""

import sys

import pdeloom
from pdeloom.base.storage import Location
from pdeloom.emulator import builtin
from pdeloom.emulator.card import Card
from pdeloom.emulator.saving import save_emulator


def portable(card: Card) -> Card:
    datasets = [
        record.replace(uri=f"{builtin.PREFIX}{(record.recipe or {}).get('name')}")
        for record in card.datasets
    ]
    if parent := card.parent:
        parent = parent.replace(reference=builtin.UNSHIPPED_PARENT, card=portable(parent.card))
    return card.replace(run_id=None, datasets=datasets, trained_frames="", parent=parent)


(reference,) = sys.argv[1:]
model = pdeloom.load(reference)
if not model.is_zero_shot:
    sys.exit(f"{reference} has weights of its sources' own. Train the preset `base`.")
model.model_config = model.model_config.replace(card=portable(model.card), bands={})
save_emulator(model, Location.of(builtin.FOLDER / "base"))
