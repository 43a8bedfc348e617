"""Turning a result and a rule into the files that people read, and the `threshold` function."""

from collections.abc import Mapping
from contextlib import suppress
from logging import getLogger
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from minictl import defaults
from minictl.atomic import replacing
from minictl.data.boxes import Boxes
from minictl.data.coco_writer import write_coco
from minictl.errors import MinictlError
from minictl.hashing import file_digest
from minictl.mining.job import override
from minictl.mining.lesson import read_lesson
from minictl.mining.selection import Selection, announce_rule, describe, select
from minictl.mining.store import MinedImage, read_result, write_result
from minictl.mining.summary import ClassSummary, MiningSummary
from minictl.review.decisions import read_review
from minictl.run import PathLike, Record, Rule, Run, encode_record
from minictl.training.summary import read_training
from minictl.viewing.report import mining_report

log = getLogger(__name__)


def threshold(
    *,
    run: PathLike = defaults.RUN,
    alpha: float | None = None,
    max_per_class: int | None = None,
    score: float | Mapping[str, float] | None = None,
    precision: float | None = None,
) -> MiningSummary:
    """Select again from a run's candidates, and rewrite `mined.json` and the report. No network runs.

    Each call states the whole rule: with no option it is the default threshold.

    Args:
        run: The run folder.
        alpha: Use MINI's Eq. 5, mean + alpha * deviation of each class's candidate scores.
        max_per_class: Keep no more than this many of the best boxes of a class.
        score: The lowest score to keep, for all classes or by class name. It wins over the others.
        precision: Cut each class where, going by the review, this share of the kept boxes is right.
    """
    scores = dict(score) if isinstance(score, Mapping) else None if score is None else {"": score}
    rule = override(Rule(), alpha=alpha, max_per_class=max_per_class, scores=scores, precision=precision)
    folder = Run(run)
    with folder.writing() as record:
        record = replace(record, rule=rule)
        return publish(folder, record, current_selection(folder, record))


def current_selection(run: Run, record: Record) -> Selection:
    """The run's last result under its rule and today's review. Says if an input has changed under it."""
    result = read_result(run)
    with suppress(MinictlError):
        if read_lesson(run.prototypes).key != result.about.lesson.key:
            log.warning("The run's prototypes are newer than its candidates. Run `minictl mine` to use them.")
    for path, digest in result.about.inputs.items():
        if Path(path).is_file() and file_digest(Path(path)) != digest:
            log.warning(
                f"{path} has changed since the run was mined. Run `minictl mine` to use it as it is now."
            )
    return select(result, record.rule, read_review(run))


def publish(run: Run, record: Record, selection: Selection, prototypes: bytes | None = None) -> MiningSummary:
    """Write a selection's files, and with `prototypes` a new result's. None changes before all are whole."""
    result, summary = selection.result, summarise(run, selection)
    classes = result.about.lesson.classes
    announce_rule(selection)
    new = (run.prototypes, run.result, run.candidates) if prototypes else ()
    with replacing(*new, run.mined, run.report, run.record_file) as (*drafts, mined, report, record_file):
        if prototypes:
            drafts[0].write_bytes(prototypes)
            write_result(drafts[1], result)
            write_coco(drafts[2], classes, [image.entry(image.candidates) for image in result.images])
        write_coco(mined, classes, list(map(MinedImage.entry, result.images, selection.mined, strict=True)))
        report.write_bytes(mining_report(selection, summary, read_training(run)).encode())
        record_file.write_bytes(encode_record(record))
    return summary


def summarise(run: Run, selection: Selection) -> MiningSummary:
    about, labels = selection.result.about, selection.boxes.labels
    lesson = about.lesson
    reviewed = list(map(selection.verdicts, selection.reviewed))
    candidates, kept, accepted, rejected = (
        np.bincount(group, minlength=len(lesson.classes)).tolist()
        for group in (
            labels,
            labels[selection.kept],
            Boxes.join(its.accepted for its in reviewed).labels,
            Boxes.join(its.rejected for its in reviewed).labels,
        )
    )
    return MiningSummary(
        images=len(selection.result.images),
        pool_size=about.pool_size,
        rule=describe(selection.rule),
        classes=[
            ClassSummary(
                name=category.name,
                shots=shots,
                candidates=candidates[label],
                threshold=selection.thresholds[label],
                kept=kept[label] + accepted[label],
                accepted=accepted[label],
                rejected=rejected[label],
                precision=selection.precisions[label],
                doubts=lesson.doubts(label),
            )
            for label, (category, shots) in enumerate(zip(lesson.classes, lesson.shot_counts, strict=True))
        ],
        set_aside=about.set_aside,
        skipped=about.skipped,
        candidates_file=str(run.candidates),
        mined_file=str(run.mined),
        report=str(run.report),
    )
