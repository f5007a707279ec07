"""The import itself: store the trajectories, audit them, split them, then write the manifest."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Event

import numpy as np
from threadpoolctl import threadpool_limits

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.data.audit.findings import Finding
from pdeloom.data.audit.inference import infer_constraints
from pdeloom.data.audit.scan import Scan
from pdeloom.data.audit.source import Audit
from pdeloom.data.cache import Cache
from pdeloom.data.dataset import Dataset
from pdeloom.data.manifest import Source, Span, Statistics, whole_clips
from pdeloom.data.reader import SourceReader
from pdeloom.data.statistics import combine
from pdeloom.data.writer import Draft, weighted_summaries, with_input_statistics
from pdeloom.fields.description import Description
from pdeloom.importers.arrays import size_text
from pdeloom.importers.containers.groups import members_of
from pdeloom.importers.discovery.files import fingerprint
from pdeloom.importers.streaming.source_files import SourceFiles
from pdeloom.importers.writing.splitting import Splitter
from pdeloom.importers.writing.storing import non_finite_trajectories, store, store_inputs

# A signal with fewer distinct values than this is mostly rounding.
_FEW_LEVELS = 256


@dataclass
class Imported:
    dataset: Dataset
    findings: list[Finding]
    # What was assumed or changed on the way in.
    notes: list[str]


def convert(source_files: SourceFiles, draft: Draft) -> Imported:
    with draft.exclusive():
        _check_room(draft.root, source_files.nbytes)
        return _convert(source_files, draft)


def _convert(source_files: SourceFiles, draft: Draft) -> Imported:
    given = dict.fromkeys(file for part in source_files.parts for file in part.files)
    files = list(dict.fromkeys(m for f in given if isinstance(f, Location) for m in members_of(f)))
    files += [source_files.table.file] if source_files.table else []
    stop = Event()
    # Hashing lets go of the GIL, so it runs beside the conversion. BLAS's threads would only
    # spin on its core, for products as small as the audit's.
    with ThreadPoolExecutor(1) as hasher, threadpool_limits(1, "blas"):
        try:
            versions = [file.fs.ukey(file.path) for file in files]
            hashes = [hasher.submit(fingerprint, file, stop) for file in files]
            source, findings, notes = _source(source_files, draft)
            origin = source.origin | {
                "files": [entry.result() for entry in hashes],
                "format": source_files.format,
                "options": source_files.recorded_options,
                "notes": notes,
            }
            for file, version in zip(files, versions, strict=True):
                if file.fs.ukey(file.path) != version:
                    raise UsageError(f"{file} changed during the import. Try again once written.")
        except BaseException:
            stop.set()
            hasher.shutdown(cancel_futures=True)
            raise
    if source_files.uneven_time:
        origin["uneven_time"] = source_files.uneven_time
    return Imported(draft.commit([source.replace(origin=origin)]), findings, notes)


def _source(source_files: SourceFiles, draft: Draft) -> tuple[Source, list[Finding], list[str]]:
    scan, notes = (
        Scan(source_files.description, min(source_files.lengths)),
        list(source_files.notes),
    )
    dropped = non_finite_trajectories(source_files) if source_files.options.drop_non_finite else {}
    kept = [number for number in range(len(source_files)) if number not in dropped]
    if dropped and (
        not kept
        or (source_files.has_test_files and {source_files.splits[n] for n in kept} == {"test"})
    ):
        raise UsageError(
            f"No trajectory is left to train on, as all have non-finite values: "
            f"{next(iter(dropped.values()))}. Crop those away with --frames, --x or --y."
        )
    shards, starts = store(source_files, draft, scan, dropped), source_files.start_times[kept]
    source = Source(
        description=scan.described,
        shards=shards,
        splits={},
        inputs=store_inputs(source_files, draft, dropped),
        statistics=combine(scan.summaries, whole_clips(shards)),
        start_times=tuple(starts.tolist())
        if (starts != source_files.description.start_time).any()
        else (),
        mask=scan.masks.shared,
    )
    summaries = scan.summaries
    if source_files.description.grid.mesh:
        source = source.replace(**draft.write_meshes(filter(None, map(source_files.mesh, kept))))
        summaries = weighted_summaries(draft.root, source)
    audit = Audit(scan, SourceReader(draft.root, source, Cache(32)).pieces)
    splitter = Splitter(source_files, kept, audit, notes)
    findings = audit.findings(splitter.splits, source_files.uneven_time)
    # What is left in the data is repeated wherever they are used.
    origin = {"findings": [asdict(finding) for finding in findings]}
    if dropped:
        shown = "; ".join(list(dropped.values())[:3])
        notes.append(
            f"Trajectories dropped for non-finite or absurd values: {len(dropped)} ({shown})."
        )
        findings.insert(0, Finding("non_finite", notes[-1]))
    spans = {name: Span.covering(members) for name, members in splitter.splits.items()}
    statistics = combine(summaries, splitter.splits["train"], source.description.datums)
    notes += value_notes(source_files, source.description, statistics)
    source = source.replace(splits=spans, statistics=statistics, origin=origin)
    source = with_input_statistics(draft.root, source, splitter.splits["train"])
    reader = SourceReader(draft.root, source, Cache(0))
    source, inferred = infer_constraints(reader, source_files.options.bounds)
    return source, [*splitter.avoided, *findings], [*notes, *inferred]


def value_notes(
    source_files: SourceFiles, source: Description, statistics: Statistics
) -> Iterator[str]:
    masked = [field.name for field in source.fields if field.masked]
    if masked and not (source.grid.mesh and source.grid.mesh.ragged):
        yield f"Cells of {', '.join(masked)} that hold no data in any frame are masked."
    ranges = zip(statistics.minimum, statistics.maximum, strict=True)
    for field, column, (low, high) in zip(
        source.fields, source_files.parts[0].plan.fields, ranges, strict=True
    ):
        own = float(np.finfo(column.dtype).eps) * abs(high) if column.dtype.kind in "fc" else 0
        step = max(own, float(np.finfo(np.float32).eps) * abs(high - field.datum))
        if 0 < high - low < _FEW_LEVELS * step:
            yield (
                f"'{field.name}' varies by {high - low:.2g} around {high:.6g}, which leaves about "
                f"{(high - low) / step + 1:.0f} distinct values at its precision. Save it in "
                "float64, or less its mean."
            )


def _check_room(root: Location, needed: int) -> None:
    if root.is_local:
        folder = next(path for path in (Path(root.uri), *Path(root.uri).parents) if path.exists())
        if needed > (free := shutil.disk_usage(folder).free):
            raise UsageError(
                f"{root} has {size_text(free)} free, and the dataset needs {size_text(needed)}. "
                "Choose another place, or keep less with --samples, --frames, --x or --y."
            )
