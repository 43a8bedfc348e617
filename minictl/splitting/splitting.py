"""The `split` function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from minictl.atomic import new_folder, refuse_filled
from minictl.data.boxes import Boxes
from minictl.data.coco_writer import write_coco
from minictl.data.dataset import Category, places
from minictl.errors import MinictlError
from minictl.exporting.contents import distinct
from minictl.mining.job import absolute, folders
from minictl.run import PathLike
from minictl.splitting.shots import chance, draw_shots, named_classes
from minictl.splitting.sources import Picture, from_coco, from_voc

OPENING = b'{"info":{"description":"The labels of the source dataset, as split by minictl"},"licenses":[]'
TEST_SHARE = 0.2


@dataclass(frozen=True)
class SplitClass:
    name: str
    novel: bool
    labels: int  # base labels, or shots
    hidden: int  # objects in the base images that nothing labels
    test: int


@dataclass(frozen=True)
class SplitSummary:
    classes: list[SplitClass]
    base_images: int
    test_images: int
    out: str


def split(
    source: PathLike,
    novel: str | Sequence[str],
    k: int,
    out: PathLike,
    *,
    shot_lists: PathLike | None = None,
    exclude: str | Sequence[str] = (),
    images: PathLike | Sequence[PathLike] | None = None,
    test: PathLike | None = None,
    max_test: int | None = None,
    seed: int | None = None,
) -> SplitSummary:
    """Write `base.json`, `shots.json`, `hidden.json` and `test.json`, with folders of links to their images.

    Args:
        source: A VOCdevkit folder, or a COCO file in which every object is labelled.
        novel: "voc1", "voc2", "voc3", "coco", or the names of the novel classes.
        k: The shots of each novel class.
        out: A folder that is new or empty.
        shot_lists: A folder of TFA's published lists, in place of a random draw.
        exclude: Classes whose images are left out of the base set (MINI, Appendix A).
        images: Where a COCO file's images are, if not beside it.
        test: A COCO file of the test set. By default VOC2007's own, or a fifth of the source.
        max_test: Keep only this many test images.
        seed: Chooses the shots and the test images.
    """
    seed, path, target = seed or 0, absolute(source), absolute(out).resolve()
    if k < 1 or seed < 0 or (max_test is not None and max_test < 1):
        raise MinictlError("--k and --max-test must be 1 or more, and --seed 0 or more.")
    refuse_filled(target)
    if path.is_dir() and (test or images):
        raise MinictlError("A VOCdevkit has its own images and test set. Leave --images and --test out.")
    data = (
        from_voc(path)
        if path.is_dir()
        else from_coco(path, absolute(test) if test else None, folders(images))
    )
    new = named_classes([novel] if isinstance(novel, str) else novel, data.classes, "--novel")
    unwanted = named_classes([exclude] if isinstance(exclude, str) else exclude, data.classes, "--exclude")

    held_out = sorted(data.test or data.training, key=lambda picture: chance(seed, picture.entry.name))
    held_out = held_out if data.test else held_out[: max(1, round(TEST_SHARE * len(held_out)))]
    unseen = {picture.path for picture in held_out}
    training = [picture for picture in data.training if picture.path not in unseen]
    shots = draw_shots(training, data.classes, new, k, seed, absolute(shot_lists) if shot_lists else None)
    base = [picture for picture in training if not np.isin(picture.entry.boxes.labels, unwanted).any()]
    if not _with_a_base_class(base, new):
        raise MinictlError(
            "No image is left that holds a base class. Name fewer classes in --novel or --exclude."
        )
    tested = sorted(held_out[:max_test], key=lambda picture: picture.entry.name)

    old = [label for label in range(len(data.classes)) if label not in new]
    with new_folder(target) as draft:
        base, shots, tested = (
            _linked(draft / name, own) for name, own in (("base", base), ("shots", shots), ("test", tested))
        )
        shots = [replace(one, entry=replace(one.entry, name=f"shots/{one.entry.name}")) for one in shots]
        labels = _write(draft / "base.json", _with_a_base_class(base, new), data.classes, old)
        labels += _write(draft / "shots.json", shots, data.classes, new)
        hidden = _write(draft / "hidden.json", base, data.classes, new)
        true = _write(draft / "test.json", tested, data.classes, range(len(data.classes)))
    rows = [
        SplitClass(category.name, label in new, *(int(counts[label]) for counts in (labels, hidden, true)))
        for label, category in enumerate(data.classes)
    ]
    return SplitSummary(rows, len(base), len(tested), str(out))


def _with_a_base_class(pictures: Sequence[Picture], novel: Sequence[int]) -> list[Picture]:
    """As in TFA, the others are in the base set, to be mined, but base training never draws them."""
    return [picture for picture in pictures if not np.isin(picture.entry.boxes.labels, novel).all()]


def _linked(folder: Path, pictures: Sequence[Picture]) -> list[Picture]:
    """The pictures under the names of their links."""
    folder.mkdir()
    names = distinct([picture.path.name for picture in pictures])
    for picture, name in zip(pictures, names, strict=True):
        (folder / name).symlink_to(picture.path)
    return [
        replace(one, entry=replace(one.entry, name=name)) for one, name in zip(pictures, names, strict=True)
    ]


def _write(
    file: Path, pictures: Sequence[Picture], classes: Sequence[Category], labels: Sequence[int]
) -> np.ndarray:
    """The boxes of some of the classes. Gives the number of objects of each class."""
    kept = [classes[label] for label in labels]
    relabel = places(classes, kept)
    entries = [replace(picture.entry, boxes=picture.entry.boxes.relabelled(relabel)) for picture in pictures]
    write_coco(file, kept, entries, OPENING)
    boxes = Boxes.join(entry.boxes for entry in entries).relabelled(labels)
    return np.bincount(boxes.labels[~boxes.crowd], minlength=len(classes))
