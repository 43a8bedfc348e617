"""The `evaluate` function: line the truth up with a source of boxes, by name, and score it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from logging import getLogger
from statistics import fmean

import msgspec
import numpy as np

from minictl import defaults
from minictl.data.boxes import Boxes
from minictl.data.coco import read_coco
from minictl.data.dataset import Category, Dataset, places
from minictl.data.labels import BoxFrame, refuse_misplaced, upright_boxes
from minictl.errors import MinictlError, some
from minictl.evaluation.coco_metrics import COUNTED, coco_ap, hits_and_false_alarms
from minictl.evaluation.sources import Answer, Source, from_file, from_run, refuse_other_classes
from minictl.evaluation.voc07 import voc07_ap50
from minictl.mining.job import absolute, folders
from minictl.mining.lesson import read_lesson
from minictl.mining.publishing import current_selection, publish
from minictl.run import PathLike, Run
from minictl.training.summary import Tested, read_training, write_training

log = getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    """Each in 0..1. None where the truth has no box, and for the last three where nothing was selected."""

    ap: float | None = None
    ap50: float | None = None
    ap75: float | None = None
    voc07_ap50: float | None = None
    precision: float | None = None  # of the kept boxes, at IoU 0.5
    recall: float | None = None
    f1: float | None = None


@dataclass(frozen=True)
class ClassScores:
    name: str
    true_boxes: int
    kept: int | None
    scores: Scores


@dataclass(frozen=True)
class Evaluation:
    source: str  # what was scored
    images: int
    classes: list[ClassScores]
    mean: Scores  # over the classes that have a true box
    groups: dict[str, Scores]  # "base" and "novel", where there are both
    unscored: list[str]  # classes of the truth that the source does not know


def evaluate(
    truth: PathLike,
    *,
    predictions: PathLike | None = None,
    images: PathLike | Sequence[PathLike] | None = None,
    detector: PathLike | None = None,
    run: PathLike = defaults.RUN,
    box_frame: BoxFrame | None = None,
    device: str | None = None,
) -> Evaluation:
    """Score `predictions`; else the run's candidates if they cover the truth's images; else predict on those.

    Args:
        truth: A COCO file in which every object of its classes is labelled.
        predictions: A COCO file with scores, or a bare list of results that uses the truth's ids.
        images: Where the truth's images are, if they are neither in the run nor beside the truth.
        detector: A model file, or "starter", to predict with even if the run has mined the images.
        run: The run folder.
        box_frame: As for `mine`, for the truth's boxes.
        device: As for `mine`, if a network has to run.
    """
    folder, dataset = Run(run), read_coco(absolute(truth))
    if not any(len(entry.boxes) for entry in dataset.entries):
        raise MinictlError(f"{dataset.source} holds no box. Give --truth a COCO file with the true labels.")
    if predictions and detector:
        raise MinictlError("Give --predictions or --detector, not both.")
    # pycocotools goes through images by id, which decides between equal scores.
    dataset = replace(dataset, entries=sorted(dataset.entries, key=lambda e: (isinstance(e.id, str), e.id)))
    if predictions:
        source = from_file(dataset, absolute(predictions))
    else:
        source = from_run(dataset, folder, folders(images), detector, device)
    scored = [
        c
        for c, place in zip(dataset.classes, places(dataset.classes, source.classes), strict=True)
        if place >= 0
    ]
    refuse_other_classes(dataset, source)
    if silent := [entry.name for index, entry in enumerate(dataset.entries) if index not in source.answers]:
        log.warning(
            f"{len(silent)} of the truth's images have no predictions, and count as missed: {some(silent)}."
        )

    rows = _score(_true_boxes(dataset, source, scored, box_frame), source, scored)
    unscored = [category.name for category in dataset.classes if category not in scored]
    groups = _groups(rows, source.novel or _shot_classes(folder))
    evaluation = Evaluation(source.description, len(dataset.entries), rows, _mean(rows), groups, unscored)
    _add_to_report(folder, dataset, source, evaluation)
    return evaluation


def _true_boxes(
    truth: Dataset, source: Source, scored: Sequence[Category], frame: BoxFrame | None
) -> list[Boxes]:
    """Upright, and less what the source was told. Not clipped, since pycocotools does not clip."""
    from_truth, from_source = places(truth.classes, scored), places(source.classes, scored)
    true, placed, empty, told = [], [], 0, 0
    for index, entry in enumerate(truth.entries):
        boxes, answer = entry.boxes, source.answers.get(index)
        if answer and answer.size:
            boxes = upright_boxes(truth.source, entry, answer.size, answer.orientation, frame)
            placed.append((boxes, answer.size))
        empty += int(np.sum(boxes.areas <= 0))
        boxes = boxes[boxes.areas > 0].relabelled(from_truth)
        if answer and answer.known:
            given = boxes.repeats(answer.known.relabelled(from_source))
            boxes, told = boxes[~given], told + int(given.sum())
        true.append(boxes)
    refuse_misplaced(truth.source, placed)
    if empty:
        log.warning(f"{truth.source}: dropped {empty} box(es) with no area.")
    if told:
        log.warning(f"{told} true box(es) were given as shots or labels, or accepted, and are left out.")
    if crowded := sum(np.bincount(boxes.labels[~boxes.crowd]).max(initial=0) > COUNTED for boxes in true):
        log.warning(
            f"{crowded} image(s) hold over {COUNTED} objects of a class, and COCO's AP counts the rest as "
            "missed. VOC07's counts them all."
        )
    return true


def _score(true: Sequence[Boxes], source: Source, scored: Sequence[Category]) -> list[ClassScores]:
    relabel, nothing = places(source.classes, scored), Boxes.of()
    answers = [source.answers.get(index, Answer(nothing)) for index in range(len(true))]
    predicted = [answer.boxes.relabelled(relabel) for answer in answers]
    aps = np.column_stack([coco_ap(true, predicted, len(scored)), voc07_ap50(true, predicted, len(scored))])
    outcomes = None
    if any(answer.kept is not None for answer in answers):
        kept = [(answer.kept or nothing).relabelled(relabel) for answer in answers]
        outcomes = hits_and_false_alarms(true, kept, len(scored)).tolist()
        kept_labels = Boxes.join(kept).labels

    everything = Boxes.join(true)
    rows = []
    for label, category in enumerate(scored):
        count = int(np.sum((everything.labels == label) & ~everything.crowd))
        figures = aps[label].tolist() if count else []
        if outcomes and count:
            hits, false_alarms = outcomes[label]
            figures += [
                hits / max(1, hits + false_alarms),
                hits / count,
                2 * hits / (hits + false_alarms + count),
            ]
        selected = int(np.sum(kept_labels == label)) if outcomes else None
        rows.append(ClassScores(category.name, count, selected, Scores(*figures)))
    return rows


def _mean(rows: Sequence[ClassScores]) -> Scores:
    columns = (
        [getattr(row.scores, field.name) for row in rows if row.true_boxes] for field in fields(Scores)
    )
    return Scores(*(fmean(column) if column and None not in column else None for column in columns))


def _groups(rows: Sequence[ClassScores], names: Sequence[str]) -> dict[str, Scores]:
    base, novel = [row for row in rows if row.name not in names], [row for row in rows if row.name in names]
    return {"base": _mean(base), "novel": _mean(novel)} if base and novel else {}


def _shot_classes(run: Run) -> list[str]:
    with suppress(MinictlError):
        return [category.name for category in read_lesson(run.prototypes).classes]
    return []


def _add_to_report(run: Run, truth: Dataset, source: Source, evaluation: Evaluation) -> None:
    """The report shows the last score of the run's own model. A busy or read-only run goes without."""
    if not source.model_key or not run.training().exists():
        return
    with suppress(MinictlError, OSError), run.writing() as record:
        training = read_training(run)
        if training and training.key == source.model_key:
            scores = [(row.name, row.scores) for row in evaluation.classes]
            scores += (evaluation.groups | {"mean": evaluation.mean}).items()
            ap = [(name, its.ap50, its.ap) for name, its in scores]
            tested = Tested(truth.source.name, evaluation.images, source.seen, ap)
            write_training(run, msgspec.structs.replace(training, tested=tested))
            publish(run, record, current_selection(run, record))
