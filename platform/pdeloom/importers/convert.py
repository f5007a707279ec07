"""The import itself: store the trajectories, audit them, split them, then write the manifest."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from threadpoolctl import threadpool_limits

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.data.audit.findings import Finding
from pdeloom.data.audit.scan import Scan
from pdeloom.data.audit.source import Audit
from pdeloom.data.cache import Cache
from pdeloom.data.dataset import Dataset
from pdeloom.data.manifest import Source, Span, Split, whole_clips
from pdeloom.data.reader import SourceReader
from pdeloom.data.statistics import combine
from pdeloom.data.writer import Draft
from pdeloom.importers.arrays import size_text
from pdeloom.importers.files import fingerprint
from pdeloom.importers.inputs import Inputs
from pdeloom.importers.splitting import split
from pdeloom.importers.storing import store


@dataclass
class Imported:
    dataset: Dataset
    findings: list[Finding]
    # What was assumed or changed on the way in.
    notes: list[str]


def convert(inputs: Inputs, draft: Draft) -> Imported:
    _check_room(draft.root, inputs.nbytes)
    files = [
        file for file in dict.fromkeys(p.file for p in inputs.parts) if isinstance(file, Location)
    ]
    stop = Event()
    # Hashing lets go of the GIL, so it runs beside the conversion. BLAS's threads would only
    # spin on its core, for products as small as the audit's.
    with ThreadPoolExecutor(1) as hasher, threadpool_limits(1, "blas"):
        try:
            versions = [file.fs.ukey(file.path) for file in files]
            hashes = [hasher.submit(fingerprint, file, stop) for file in files]
            source, findings, notes = _source(inputs, draft)
            origin: dict[str, object] = {
                "files": [entry.result() for entry in hashes],
                "format": inputs.format,
                "options": inputs.options.model_dump(mode="json", exclude_defaults=True),
                "notes": notes,
            }
            for file, version in zip(files, versions, strict=True):
                if file.fs.ukey(file.path) != version:
                    raise UsageError(f"{file} changed during the import. Try again once written.")
        except BaseException:
            stop.set()
            hasher.shutdown(cancel_futures=True)
            with suppress(OSError):  # the first failure is the one to report
                draft.discard()
            raise
    if inputs.uneven_time:
        origin["uneven_time"] = inputs.uneven_time
    return Imported(draft.commit([source.replace(origin=origin)]), findings, notes)


def _source(inputs: Inputs, draft: Draft) -> tuple[Source, list[Finding], list[str]]:
    scan, notes = Scan(inputs.description, min(inputs.lengths)), list(inputs.notes)
    shards, dropped = store(inputs, draft, scan)
    given: list[Split | None] = [s for i, s in enumerate(inputs.splits) if i not in dropped]
    if dropped and (not given or (inputs.has_test_files and set(given) == {"test"})):
        raise UsageError(
            f"No trajectory is left to train on, as all have non-finite values: "
            f"{next(iter(dropped.values()))}. Crop those away with --frames, --x or --y."
        )
    clips = whole_clips(shards)
    statistics = combine(scan.summaries, clips)
    source = Source(description=inputs.description, shards=shards, splits={}, statistics=statistics)
    audit = Audit(scan, SourceReader(draft.root, source, Cache(32)).pieces)
    splits = split(given, [clip.stop for clip in clips], audit.duplicates, inputs.options, notes)
    findings = audit.findings(splits, inputs.uneven_time)
    if dropped:
        shown = "; ".join(list(dropped.values())[:3])
        notes.append(f"Trajectories dropped for non-finite values: {len(dropped)} ({shown}).")
        findings.insert(0, Finding("non_finite", notes[-1]))
    spans = {name: Span.covering(members) for name, members in splits.items()}
    statistics = combine(scan.summaries, splits["train"])
    return source.replace(splits=spans, statistics=statistics), findings, notes


def _check_room(root: Location, needed: int) -> None:
    if root.is_local:
        folder = next(path for path in (Path(root.uri), *Path(root.uri).parents) if path.exists())
        if needed > (free := shutil.disk_usage(folder).free):
            raise UsageError(
                f"{root} has {size_text(free)} free, and the dataset needs {size_text(needed)}. "
                "Choose another place, or keep less with --samples, --frames, --x or --y."
            )
