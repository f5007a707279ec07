"""What an import would make of some files, without writing anything."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from pydantic import ValidationError

from pdeloom.base.progress import Progress
from pdeloom.data.audit.findings import Finding
from pdeloom.data.audit.scan import Scan
from pdeloom.data.audit.source import Audit
from pdeloom.data.manifest import Clip, Split, Statistics
from pdeloom.data.statistics import combine
from pdeloom.importers.inputs import Inputs
from pdeloom.importers.splitting import split


@dataclass
class Preview:
    splits: dict[Split, list[Clip]]
    notes: list[str]
    findings: list[Finding]
    statistics: Statistics | None = None


def preview(inputs: Inputs, audited: bool) -> Preview:
    notes = list(inputs.notes)
    if not audited:
        return Preview(split(inputs.splits, inputs.lengths, [], inputs.options, notes), notes, [])
    scan, done = Scan(inputs.description, min(inputs.lengths)), 0
    with Progress("auditing frames", sum(inputs.lengths)) as progress:
        for _, frame, block in inputs.blocks():
            scan.add(block, frame)
            progress.update(done := done + block.shape[0] * block.shape[1])
    audit = Audit(scan, inputs.pieces)
    splits = split(inputs.splits, inputs.lengths, audit.duplicates, inputs.options, notes)
    seen = Preview(splits, notes, audit.findings(splits, inputs.uneven_time))
    # Non-finite data has no statistics, and a finding says where it is.
    with suppress(ValidationError), np.errstate(invalid="ignore"):
        seen.statistics = combine(scan.summaries, splits["train"])
    return seen
