"""Recognising training data by its numbers, in whatever dataset or split it turns up."""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_digest

from pdeloom.data.manifest import Clip
from pdeloom.data.reader import SourceReader
from pdeloom.emulator.card import Card

# A source gets about this many marks, and each of its trajectories at least the second number.
_MARKS, _MARKS_PER_TRAJECTORY = 2048, 4
_MARK_BYTES = 8


@dataclass(frozen=True)
class Overlap:
    model: str
    # Their numbers in the evaluated source.
    trajectories: list[int]


def mark_training_data(sources: Sequence[tuple[SourceReader, Sequence[Clip]]]) -> str:
    """Hashes of evenly spaced frames of each clip, the first and the last among them."""
    trajectories = set()
    for reader, clips in sources:
        count = max(_MARKS_PER_TRAJECTORY, _MARKS // max(1, len(clips)))
        for number, start, stop in clips:
            places = np.linspace(start, stop - 1, min(count, stop - start)).round().astype(int)
            frames = (reader.read([Clip(number, at, at + 1)])[0] for at in places.tolist())
            trajectories.add(frozenset(mark for frame in frames for mark in _marks(frame)))
    # A frame that different trajectories share, such as a common start, identifies none of them.
    counts = Counter(mark for marks in trajectories for mark in marks)
    return b64encode(b"".join(sorted(mark for mark, n in counts.items() if n == 1))).decode()


def find_overlap(card: Card, reader: SourceReader, clips: Sequence[Clip]) -> list[Overlap]:
    """The clips that hold a frame marked by the model or by one of its ancestors."""
    cards = [("this model", card)]
    cards += [(f"its ancestor {parent.reference}", parent.card) for parent in card.ancestors()]
    trained = {name: _unpack(each.trained_frames) for name, each in cards if each.trained_frames}
    found: dict[str, list[int]] = {name: [] for name in trained}
    for clip in clips if trained else ():
        # Runs of different systems may well start alike.
        later = clip._replace(start=max(clip.start, 1))
        marks = {mark for piece in reader.pieces(later) for mark in _marks(piece)}
        for name, theirs in trained.items():
            if not marks.isdisjoint(theirs):
                found[name].append(clip.trajectory)
    return [Overlap(name, numbers) for name, numbers in found.items() if numbers]


def _marks(frames: np.ndarray) -> Iterator[bytes]:
    for frame in frames.reshape(*frames.shape[:2], -1):
        if (frame != frame[:, :1]).any():
            yield xxh3_64_digest(frame.tobytes())


def _unpack(text: str) -> set[bytes]:
    packed = b64decode(text)
    return {packed[at : at + _MARK_BYTES] for at in range(0, len(packed), _MARK_BYTES)}
