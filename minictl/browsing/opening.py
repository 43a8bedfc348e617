"""The `browse` function, and its twin for the command, which also serves the App."""

import atexit
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from logging import getLogger
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from minictl import defaults
from minictl.atomic import write_bytes
from minictl.browsing.app import SECONDS_A_LOOK, free_port, keep_up, serve
from minictl.browsing.comparison import Comparison
from minictl.browsing.drawing import Drawing
from minictl.browsing.gallery import Gallery, Subject
from minictl.browsing.mined import MinedRun
from minictl.data.folders import list_images
from minictl.data.labels import BoxFrame
from minictl.errors import MinictlError
from minictl.mining.job import absolute, folders
from minictl.mining.publishing import current_selection, publish
from minictl.review.decisions import SAVERS, read_review
from minictl.run import PathLike, Run, encode_record

log = getLogger(__name__)

_followed: dict[tuple[Path, str], tuple[Gallery, threading.Event]] = {}


@dataclass(frozen=True)
class BrowseSummary:
    kind: str  # "review", "shots" or "predictions"
    dataset: str
    images: int
    changed: int  # boxes
    saved_to: str | None


def browse(
    *,
    run: PathLike = defaults.RUN,
    images: PathLike | Sequence[PathLike] | None = None,
    predictions: PathLike | None = None,
    truth: PathLike | None = None,
    box_frame: BoxFrame | None = None,
    max_images: int = defaults.MAX_IMAGES,
) -> Any:
    """The run as a `fiftyone.Dataset`, for `fiftyone.launch_app`.

    For as long as this process lives, tags and edits are saved to the run, and the dataset follows the run.

    Args:
        run: The run folder.
        images: Before any mining, a folder to draw the first shots in. With `predictions`, their folder.
        predictions: A COCO file with scores, to show in place of the run.
        truth: A COCO file to compare `predictions` with, or else the run's mined boxes.
        box_frame: As for `mine`, for the truth's boxes.
        max_images: Of a larger run, only the images with the best and the most doubtful boxes are loaded.
    """
    subject = _subject(Run(run), images, predictions, truth, box_frame, max_images)
    folder = subject.run.folder.resolve()
    stop_following((folder, subject.kind))
    gallery, stop = _followed[folder, subject.kind] = _open(subject), threading.Event()
    SAVERS[folder, subject.kind] = gallery.save

    def follow() -> None:
        try:
            while not stop.wait(SECONDS_A_LOOK) and not gallery.dataset.deleted:
                keep_up(gallery)
        except RuntimeError:
            if threading.main_thread().is_alive():  # else Python is exiting, and starts no more workers
                raise

    threading.Thread(target=follow, daemon=True).start()
    atexit.register(stop_following)  # after FiftyOne has registered its own, so that this runs first
    return gallery.dataset


def browse_in_app(
    *, run: PathLike, port: int | None = None, browser: bool = True, **options: Any
) -> BrowseSummary:
    """Serve what `browse` would return until Ctrl-C, and then bring mined.json and the report up to date."""
    port, subject = free_port(port), _subject(Run(run), **options)
    gallery = _open(subject)
    try:
        serve(gallery, port, browser=browser)
    finally:
        gallery.close()
    if gallery.saved and isinstance(subject, MinedRun):
        with (
            suppress(MinictlError),
            subject.run.writing() as record,
        ):  # a command that holds the run does this too
            publish(subject.run, record, current_selection(subject.run, record))
    saved_to = str(subject.saved_to) if subject.saved_to else None
    return BrowseSummary(subject.kind, gallery.dataset.name, len(gallery.dataset), gallery.saved, saved_to)


def _subject(
    run: Run,
    images: PathLike | Sequence[PathLike] | None = None,
    predictions: PathLike | None = None,
    truth: PathLike | None = None,
    box_frame: BoxFrame | None = None,
    max_images: int = defaults.MAX_IMAGES,
) -> Subject:
    """Checks what it can before FiftyOne is started."""
    if max_images < 1:
        raise MinictlError(f"--max-images is {max_images}. Give a number of images, 1 or more.")
    settings, mined = run.record().settings, run.result.exists()
    roots = folders(images) or [root for root in map(Path, settings.images) if root.is_dir()]
    if predictions or (truth and mined):
        file = absolute(predictions or run.mined)
        comparison = Comparison(run, max_images, file, absolute(truth) if truth else None, roots, box_frame)
        comparison.read()
        _found(run)
        return comparison
    if mined:
        if images and roots != [Path(root) for root in settings.images]:
            raise MinictlError(
                f"{run.folder} was mined on other images. To draw shots in these, give another --run."
            )
        read_review(run)
        return MinedRun(run, max_images)
    if truth or not roots:
        raise MinictlError(
            f"{run.folder} holds no finished result. Run `minictl mine`, or give --run or --predictions. "
            "To draw the first shots, give --images alone."
        )
    list_images(roots)
    with run.writing() as record:  # so that a bare `minictl mine` comes next
        settings = replace(record.settings, images=tuple(map(str, roots)))
        write_bytes(run.record_file, encode_record(replace(record, settings=settings)))
    return Drawing(run, max_images, roots)


def _found(run: Run) -> None:
    """Previews need a run folder."""
    if not run.record_file.exists():
        with run.writing() as record:
            write_bytes(run.record_file, encode_record(record))


def _open(subject: Subject) -> Gallery:
    gallery = Gallery(subject)
    if (count := len(gallery.dataset)) < (total := gallery.dataset.info["of"]) and total > subject.max_images:
        which = (
            ", with the best and the most doubtful boxes of each class"
            if isinstance(subject, MinedRun)
            else ""
        )
        log.warning(f"Showing {count:,} of {total:,} images{which}. --max-images widens that.")
    return gallery


def stop_following(only: tuple[Path, str] | None = None) -> None:
    """Save and let go of the datasets that `browse` has returned, or of one run's."""
    for key in [key for key in _followed if only in (None, key)]:
        gallery, stop = _followed.pop(key)
        stop.set()
        del SAVERS[key]
        gallery.close()
