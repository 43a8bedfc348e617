"""Where the boxes that are scored come from: a file, the run's candidates, or the starter, run now."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from logging import getLogger
from pathlib import Path

from minictl.data.boxes import Boxes
from minictl.data.coco import read_coco
from minictl.data.dataset import Category, Dataset
from minictl.data.folders import inspect_images, list_images
from minictl.data.images import intensity_range
from minictl.data.labels import Labels
from minictl.data.names import locate, match_files, match_names
from minictl.errors import MinictlError, some
from minictl.mining.known import Known
from minictl.mining.lesson import read_lesson
from minictl.mining.publishing import warn_if_outdated
from minictl.mining.recipe import RECIPE
from minictl.mining.selection import select
from minictl.mining.store import read_result
from minictl.run import Run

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


def from_file(truth: Dataset, path: Path) -> Source:
    predictions = read_coco(path, results_for=truth)
    matches = match_names(truth, [(entry.name, entry.name) for entry in predictions.entries])
    if not matches:
        raise MinictlError(
            f"{truth.source} and {path} share no image: one has {some(e.name for e in truth.entries)}, the other "
            f"{some(e.name for e in predictions.entries) or 'none'}. Images are matched by file_name."
        )
    entries = {index: predictions.entries[place] for index, place in matches.items()}
    return Source(str(path), predictions.classes, {i: Answer(e.boxes, e.size) for i, e in entries.items()})


def from_run(truth: Dataset, run: Run, roots: Sequence[Path], device: str | None) -> Source:
    """The run's candidates if they cover the truth's images, else new predictions."""
    record = run.record()
    if not run.result.exists() and not run.prototypes.exists():
        raise MinictlError(
            f"{run.folder} holds nothing to score. Run `minictl mine`, or give --run or --predictions."
        )
    mined: list[tuple[Path, Answer]] = []
    names: dict[Path, str] = {}
    if run.result.exists():
        result = read_result(run)
        warn_if_outdated(run, result)
        for one, kept in select(result, record.rule).by_image():
            image = one.image
            mined.append((image.path, Answer(one.candidates, image.size, image.orientation, one.known, kept)))
            names[image.path] = image.name

    remembered = [root for root in map(Path, record.settings.images) if root.is_dir()]
    listed = list_images(roots) if roots else names | (list_images(remembered) if remembered else {})
    paths = _find(truth, listed)
    answers = dict(mined)
    if mined and all(path in answers or listed.get(path) in result.about.skipped for path in paths.values()):
        covered = {index: answers[path] for index, path in paths.items() if path in answers}
        return Source(str(run.candidates), result.about.lesson.classes, covered)
    return _predict(run, paths, device)


def _find(truth: Dataset, listed: dict[Path, str]) -> dict[int, Path]:
    """The file of each of the truth's images: among the listed ones, else beside the truth."""
    files = [(str(path), name) for path, name in listed.items()]
    paths = {index: Path(files[place][0]) for index, place in match_files(truth, files).items()}
    rest = [index for index in range(len(truth.entries)) if index not in paths]
    beside = locate(replace(truth, entries=[truth.entries[index] for index in rest]), {})
    paths |= {index: path for index, path in zip(rest, beside, strict=True) if path}
    lost = [entry for index, entry in enumerate(truth.entries) if index not in paths]
    if not paths or any(len(entry.boxes) for entry in lost):
        raise MinictlError(
            f"{truth.source}: {len(lost)} of its {len(truth.entries)} images are not in the run and cannot be "
            f"found: {some(entry.name for entry in lost)}. Give all their folders with --images."
        )
    return paths


def _predict(run: Run, paths: dict[int, Path], device: str | None) -> Source:
    lesson = read_lesson(run.prototypes)
    pool = inspect_images({path: path.name for path in paths.values()})
    log.info(
        f"The run's candidates do not cover the truth, so its {len(pool.images):,} images are mined now."
    )

    from minictl.mining.miner import Miner

    with run.writing() as record:
        miner, known = Miner(run, record.settings, device), Known(lesson, Labels())
        prototypes = miner.load(run.prototypes, lesson)
        miner.viewer.intensities = lesson.intensities or intensity_range(pool.images[: RECIPE.fit_images])
        answers = {
            image.path: Answer(known.news(image, boxes), image.size, image.orientation, known.boxes(image))
            for image, boxes in miner.scan(pool.images, prototypes)
        }
    covered = {index: answers[path] for index, path in paths.items() if path in answers}
    return Source(f"new predictions by {run.prototypes}", lesson.classes, covered)
