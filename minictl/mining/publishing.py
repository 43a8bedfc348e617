"""Turning a result and a rule into the files that people read, and the `threshold` function."""

from collections.abc import Mapping
from contextlib import suppress
from logging import getLogger

import numpy as np
from msgspec.structs import replace

from minictl import defaults
from minictl.atomic import replacing
from minictl.data.coco_writer import write_coco
from minictl.errors import MinictlError
from minictl.mining.job import override
from minictl.mining.lesson import read_lesson
from minictl.mining.selection import Selection, describe, select
from minictl.mining.store import Result, read_result, write_result
from minictl.mining.summary import ClassSummary, MiningSummary
from minictl.run import PathLike, Record, Rule, Run, encode_record
from minictl.viewing.report import mining_report

log = getLogger(__name__)


def threshold(
    *,
    run: PathLike = defaults.RUN,
    alpha: float | None = None,
    max_per_class: int | None = None,
    score: float | Mapping[str, float] | None = None,
) -> MiningSummary:
    """Select again from a run's candidates, and rewrite `mined.json` and the report. No network runs.

    Each call states the whole rule: with no option it is the default threshold.

    Args:
        run: The run folder.
        alpha: Use MINI's Eq. 5, mean + alpha * deviation of each class's candidate scores.
        max_per_class: Keep no more than this many of the best boxes of a class.
        score: The lowest score to keep, for all classes or by class name. It wins over `alpha`.
    """
    scores = dict(score) if isinstance(score, Mapping) else None if score is None else {"": score}
    rule = override(Rule(), alpha=alpha, max_per_class=max_per_class, scores=scores)
    folder = Run(run)
    with folder.writing() as record:
        result = read_result(folder)
        warn_if_outdated(folder, result)
        return publish(folder, replace(record, rule=rule), result)


def publish(run: Run, record: Record, result: Result, prototypes: bytes | None = None) -> MiningSummary:
    """Write a selection's files, and with `prototypes` a new result's too. All change together, or none."""
    selection = select(result, record.rule)
    summary = _summarise(run, selection, record.rule)
    classes = result.about.lesson.classes
    new = (run.prototypes, run.result, run.candidates) if prototypes else ()
    with replacing(*new, run.mined, run.report, run.record_file) as (*drafts, mined, report, record_file):
        if prototypes:
            drafts[0].write_bytes(prototypes)
            write_result(drafts[1], result)
            write_coco(drafts[2], classes, lambda: (image.entry(image.candidates) for image in result.images))
        write_coco(mined, classes, lambda: (image.entry(kept) for image, kept in selection.by_image()))
        report.write_bytes(mining_report(selection, summary).encode())
        record_file.write_bytes(encode_record(record))
    return summary


def warn_if_outdated(run: Run, result: Result) -> None:
    with suppress(MinictlError):
        if read_lesson(run.prototypes).key != result.about.lesson.key:
            log.warning("The run's prototypes are newer than its candidates. Run `minictl mine` to use them.")


def _summarise(run: Run, selection: Selection, rule: Rule) -> MiningSummary:
    about, labels = selection.result.about, selection.boxes.labels
    lesson = about.lesson
    candidates = np.bincount(labels, minlength=len(lesson.classes)).tolist()
    kept = np.bincount(labels[selection.kept], minlength=len(lesson.classes)).tolist()
    rows = zip(lesson.classes, lesson.shot_counts, candidates, selection.thresholds, kept, strict=True)
    return MiningSummary(
        images=len(selection.result.images),
        pool_size=about.pool_size,
        rule=describe(rule),
        classes=[
            ClassSummary(category.name, *figures, lesson.doubts(label))
            for label, (category, *figures) in enumerate(rows)
        ],
        set_aside=about.set_aside,
        skipped=about.skipped,
        candidates_file=str(run.candidates),
        mined_file=str(run.mined),
        report=str(run.report),
    )
