"""What a command is asked to do: its options over those that the run remembers, read and checked.

All of this happens before a network is loaded, and before the run is changed.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from logging import getLogger
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from minictl import defaults, paper
from minictl.data.coco import read_coco
from minictl.data.dataset import Category
from minictl.data.folders import Pool, inspect_images, list_images
from minictl.data.labels import Labels, load_annotations, load_shots
from minictl.errors import MinictlError, some
from minictl.hashing import file_digest
from minictl.mining.lesson import Lesson, read_lesson
from minictl.mining.store import read_seen
from minictl.model_card import read_card
from minictl.review.decisions import Decision, read_review
from minictl.run import PathLike, Run, Settings

log = getLogger(__name__)


@dataclass(frozen=True)
class Job:
    settings: Settings
    pool: Pool
    teacher: Labels | Lesson  # shots to learn from, or what a prototypes file has learnt
    annotations: Labels
    review: list[Decision]
    inputs: dict[str, str]  # the digest of each COCO file, by path


def override[Options: Struct](old: Options, **given: Any) -> Options:
    """`old`, with each option that is not None replaced and checked."""
    options = asdict(old) | {name: _plain(value) for name, value in given.items() if value is not None}
    try:
        return msgspec.convert(options, type(old))
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$.")
        option = field.rstrip("`").partition("[")[0].replace("_", "-").replace("scores", "score")
        raise MinictlError(f"--{option} cannot have that value. {problem}.") from None


def new_settings(old: Settings, images: PathLike | Sequence[PathLike] | None, **given: Any) -> Settings:
    """Options left out are remembered, and options given replace the old. Says what changed."""
    if given.get("shots") and given.get("prototypes"):
        raise MinictlError(
            "Give --shots or --prototypes, not both: prototypes have learnt from shots already."
        )
    base = replace(old, shots=None, prototypes=None) if given.get("shots") or given.get("prototypes") else old
    for name in ("shots", "prototypes", "annotations"):
        given[name] = given.get(name) and str(absolute(given[name]))
    for name in ("proposer", "discriminator"):
        given[name] = name_or_path(given.get(name))
    if given.get("detector") == defaults.STARTER:
        given["detector"], base = None, replace(base, detector=None)
    elif given.get("detector"):
        given["detector"] = str(absolute(given["detector"]))
    if given.get("preset") in ("cpu", "gpu"):  # these hold for one training only
        given["preset"], base = None, replace(base, preset=None)
    settings = override(base, images=[str(root) for root in folders(images)] or None, **given)
    if not given["discriminator"] and old.discriminator == _usual_discriminator(old):
        needed = given["prototypes"] and _discriminator_of(Path(given["prototypes"]))
        settings = replace(settings, discriminator=needed or _usual_discriminator(settings))
    for name, value in asdict(settings).items():
        if old != Settings() and value != getattr(old, name):
            log.info(f"Changed --{name.replace('_', '-')}: {_shown(getattr(old, name))} -> {_shown(value)}")
    return settings


def _usual_discriminator(settings: Settings) -> str:
    if settings.preset:
        return paper.DISCRIMINATOR
    return defaults.FAST_DISCRIMINATOR if settings.quality == "fast" else defaults.DISCRIMINATOR


def _discriminator_of(prototypes: Path) -> str | None:
    """Only one of our own, so that a stranger's file cannot choose what is downloaded."""
    name = read_lesson(prototypes).models["discriminator"].name
    return name if name in (defaults.DISCRIMINATOR, defaults.FAST_DISCRIMINATOR) else None


def read_job(run: Run, settings: Settings, *, fresh: bool) -> Job:
    review = read_review(run)
    if not settings.shots and not settings.prototypes:
        if not run.drawn_shots.exists():
            raise MinictlError(
                "Give --shots, a COCO JSON file with a few example boxes of each class to find. "
                "To draw them with no other tool, run `minictl browse --images DIR`."
            )
        settings = replace(settings, shots=str(absolute(run.drawn_shots)))
    listed = list_images([Path(root) for root in settings.images])
    teacher = (
        load_shots(Path(settings.shots), listed, settings.box_frame)
        if settings.shots
        else read_lesson(Path(str(settings.prototypes)))
    )
    if settings.detector:
        _refuse_other_classes(Path(settings.detector), teacher.classes)
    elif settings.calibrate == "after-nms":
        raise MinictlError("--calibrate after-nms is for a trained model. Give --detector, or before-nms.")
    pool = inspect_images(listed)
    if pool.images and not fresh:
        _refuse_unrelated(run, pool)
    annotations = Labels()
    if settings.annotations and pool.images:
        if isinstance(teacher, Labels):
            _refuse_swapped(teacher, Path(str(settings.shots)), Path(settings.annotations))
        annotations = load_annotations(Path(settings.annotations), pool.images, settings.box_frame)
    inputs = {path: file_digest(Path(path)) for path in (settings.shots, settings.annotations) if path}
    return Job(settings, pool, teacher, annotations, review, inputs)


def folders(images: PathLike | Sequence[PathLike] | None) -> list[Path]:
    roots = [images] if isinstance(images, str | os.PathLike) else images or []
    return list(dict.fromkeys(absolute(root) for root in roots))


def absolute(path: PathLike) -> Path:
    """Links are left as they are: a file's neighbours are those that the user sees."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def name_or_path(model: PathLike | None) -> str | None:
    """A model on disk becomes an absolute path. Anything else is a name on the hub."""
    if model is None:
        return None
    return str(absolute(model) if os.path.exists(absolute(model)) else model)  # noqa: PTH110


def _refuse_other_classes(detector: Path, classes: Sequence[Category]) -> None:
    known = [category.name for category in read_card(detector).classes]
    if unknown := [category.name for category in classes if category.name not in known]:
        raise MinictlError(
            f"{detector} was made for {some(known, 8)}, and knows no {some(unknown, 8)}. "
            f"Give a model of the shots' classes, or --detector {defaults.STARTER}."
        )


def _refuse_swapped(shots: Labels, shots_file: Path, annotations_file: Path) -> None:
    """Shots are few and annotations many. Only a file of many shots costs this second reading."""
    many = sum(len(shot.boxes) for shot in shots.images)
    if many > 30 * len(shots.classes) and len(shots.images) > 20:
        few = sum(len(entry.boxes) for entry in read_coco(annotations_file).entries)
        if 0 < 5 * few < many:
            raise MinictlError(
                f"--shots {shots_file} has {many:,} boxes and --annotations {annotations_file} only {few}: "
                "they look swapped. --shots takes a few examples of each class to find, and --annotations "
                "the labels that the images have already."
            )


def _refuse_unrelated(run: Run, pool: Pool) -> None:
    before, now = read_seen(run), {image.digest for image in pool.images}
    shared = len(before & now)
    if 2 * shared < min(len(before), len(now)):
        raise MinictlError(
            f"{run.folder} holds work on other images: only {shared} of these {len(now)} are among its "
            f"{len(before)}. Use another --run, or add --fresh to replace its results and forget its options."
        )


def _plain(value: Any) -> Any:
    """A NumPy scalar, as a notebook often passes, becomes Python's own."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.item() if hasattr(value, "item") else value


def _shown(value: object) -> str:
    return (
        (", ".join(value) if isinstance(value, tuple) else str(value)) if value not in (None, ()) else "none"
    )
