"""Where the boxes that are scored come from: a file, the run's candidates, or the starter, run now."""

from collections.abc import Sequence
from dataclasses import dataclass
from logging import getLogger
from pathlib import Path
from tempfile import TemporaryDirectory

from minictl.data.boxes import Boxes
from minictl.data.coco import read_coco
from minictl.data.dataset import Category, Dataset, places
from minictl.data.folders import inspect_images, list_images
from minictl.data.given import given_by_image
from minictl.data.labels import refuse_misplaced
from minictl.data.names import find_images, match_names
from minictl.errors import MinictlError, some
from minictl.evaluation.prediction import Predictor
from minictl.mining.publishing import current_selection
from minictl.run import PathLike, Run

log = getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    """What a source says about one image."""

    boxes: Boxes
    size: tuple[int, int] | None = None
    orientation: int = 1
    known: Boxes | None = None  # objects that the source was told of, and so never reports
    kept: Boxes | None = None


@dataclass(frozen=True)
class Source:
    description: str
    classes: Sequence[Category]
    answers: dict[int, Answer]  # by the place of the image in the truth
    novel: Sequence[str] | None = None  # the classes that it learnt from shots, if it knows
    model_key: str | None = None
    seen: int = 0  # images of the truth that the model was trained on


def from_file(truth: Dataset, path: Path) -> Source:
    predictions = read_coco(path, results_for=truth)
    matches = match_names(truth, [(entry.name, entry.name) for entry in predictions.entries])
    if not matches:
        raise MinictlError(
            f"{truth.source} and {path} share no image: one has {some(e.name for e in truth.entries)}, "
            f"the other {some(e.name for e in predictions.entries) or 'none'}. "
            "Images are matched by file_name."
        )
    entries = {index: predictions.entries[place] for index, place in matches.items()}
    answers = {i: Answer(entry.boxes, entry.size or truth.entries[i].size) for i, entry in entries.items()}
    refuse_misplaced(path, [(answer.boxes, answer.size) for answer in answers.values() if answer.size])
    return Source(str(path), predictions.classes, answers)


def refuse_other_classes(truth: Dataset, source: Source) -> None:
    if max(places(truth.classes, source.classes), default=-1) < 0:
        theirs, ours = (some((c.name for c in side.classes), 8) for side in (truth, source))
        raise MinictlError(
            f"{truth.source} shares no class with {source.description}: one has {theirs}, the other {ours}. "
            "Classes are matched by name: spell them alike."
        )


def from_run(
    truth: Dataset, run: Run, roots: Sequence[Path], detector: PathLike | None, device: str | None
) -> Source:
    """The run's candidates if they cover the truth's images and no detector is named, else predictions."""
    record = run.record()
    answers: dict[Path, Answer] = {}
    names: dict[Path, str] = {}
    if run.result.exists():
        selection = current_selection(run, record)
        about = selection.result.about
        for mined, its in selection.by_image():
            image, known = mined.image, Boxes.join([mined.known, its.accepted])
            unreviewed = Boxes.join([its.kept, its.left_out])
            answers[image.path] = Answer(unreviewed, image.size, image.orientation, known, its.kept)
            names[image.path] = image.name
    else:
        Predictor(run, detector)  # says so if there is nothing to score

    remembered = [root for root in map(Path, record.settings.images) if root.is_dir()]
    listed = list_images(roots) if roots else names | (list_images(remembered) if remembered else {})
    paths = find_images(truth, listed)
    if (
        answers
        and not detector
        and all(p in answers or listed.get(p) in about.skipped for p in paths.values())
    ):
        if model := run.latest_model():
            log.info(f"The run has mined these images. To score its model instead, add --detector {model}.")
        covered = {index: answers[path] for index, path in paths.items() if path in answers}
        return Source(
            str(run.candidates), about.lesson.classes, covered, [c.name for c in about.lesson.classes]
        )
    return _predicted(Predictor(run, detector), paths, device)


def _predicted(predictor: Predictor, paths: dict[int, Path], device: str | None) -> Source:
    images, card = inspect_images({path: path.name for path in paths.values()}).images, predictor.card
    log.info(f"Predicting on {len(images):,} image(s) with {predictor.file}.")
    given = given_by_image(predictor.given)
    with TemporaryDirectory() as store:
        found = predictor(images, device, Path(store)).found
    answers = {}
    for image in (image for image in images if image.digest in found):
        boxes, known = found[image.digest], given.get(image.digest, Boxes.of())
        answers[image.path] = Answer(boxes[~boxes.repeats(known)], image.size, image.orientation, known)
    seen = len({image.digest for image in images}.intersection(card.learnt_from)) if card else 0
    if seen:
        log.warning(f"The model was trained on {seen:,} of these {len(images):,} images, which flatters it.")
    covered = {index: answers[path] for index, path in paths.items() if path in answers}
    novel = card.novel if card else [category.name for category in predictor.classes]
    return Source(
        f"new predictions by {predictor.file}",
        predictor.classes,
        covered,
        novel,
        card.key if card else None,
        seen,
    )
