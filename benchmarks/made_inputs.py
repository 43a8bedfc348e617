"""Large inputs for the speed benchmark, made from small ones or from chance."""

import json
import shutil
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from minictl.data.images import inspect_image
from minictl.mining.store import Result, read_result, write_result
from minictl.run import Run
from sets import minictl


def copy_of(image: Path, folder: Path, number: int) -> Path:
    """The same pixels in another image, which no cache knows."""
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / f"{number}-{image.name}").write_bytes(image.read_bytes() + str(number).encode())
    return path


def repeated_set(source: Path, count: int, work: Path) -> Path:
    """A folder with `images/`, `truth.json` and the source's shots: its test images, as often as it takes."""
    home = work / f"{source.name}-{count}"
    if not home.exists():
        truth, images, boxes = json.loads((source / "test.json").read_bytes()), [], []
        for id, image in zip(range(1, count + 1), cycle(truth["images"])):
            name = copy_of(source / "test" / image["file_name"], home / "images", id).name
            images.append(image | {"id": id, "file_name": name})
            boxes += [
                box | {"image_id": id} for box in truth["annotations"] if box["image_id"] == image["id"]
            ]
        (home / "truth.json").write_text(json.dumps(truth | {"images": images, "annotations": boxes}))
    return home


def small_run(source: Path, work: Path) -> Run:
    """The set's test images, mined quickly."""
    if not (run := Run(work / f"{source.name}-run")).result.exists():
        shots = source / "shots_5.json"
        minictl(
            "mine", "--run", run.folder, "--images", source / "test", "--shots", shots, "--quality", "fast"
        )
    return run


def large_run(small: Run, folder: Path, images: int, each: int | None = None) -> Run:
    """A small run's images and candidates, repeated.

    With `each`, an image has that many of its candidates, drawn at random, and no file of its own.
    """
    result, large, random = read_result(small), Run(folder / "run"), np.random.default_rng(0)
    repeated = []
    for id, mined in zip(range(images), cycle(one for one in result.images if len(one.candidates))):
        if each:
            drawn = mined.candidates[random.integers(len(mined.candidates), size=each)]
            scores = (drawn.scores * random.uniform(0.9, 1, each)).round(5)
            image, boxes = replace(mined.image, name=f"{id}.jpg"), replace(drawn, scores=scores)
        else:
            path = copy_of(mined.image.path, folder / "images", id)
            image, boxes = inspect_image(path, path.name), mined.candidates
        repeated.append(replace(mined, id=id, image=image, candidates=boxes))
    large.store.mkdir(parents=True)
    shutil.copy(small.record_file, large.record_file)
    write_result(large.result, Result(result.about, repeated))
    return large


def coco_sized(work: Path) -> tuple[Path, Path]:
    """Truth and results of the size of COCO's val2017: 5,000 images, 80 classes, and 100 results an image."""
    random, true, found = np.random.default_rng(0), [], []
    for image in range(1, 5001):
        count = min(60, random.geometric(1 / 7.4))
        boxes = np.hstack([random.uniform(0, 300, (count, 2)), random.uniform(8, 180, (count, 2))])
        classes = random.choice(random.integers(1, 81, 3), count)
        true += [
            {
                "image_id": image,
                "category_id": label,
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": int(random.random() < 0.01),
            }
            for label, box in zip(classes.tolist(), boxes.round(2).tolist(), strict=True)
        ]
        near, doubt = random.integers(count, size=100), random.random(100)
        guesses = np.abs(
            boxes[near] + random.normal(0, 0.5, (100, 4)) * doubt[:, None] * np.tile(boxes[near, 2:], 2)
        )
        labels = np.where(random.random(100) < doubt, random.integers(1, 81, 100), classes[near])
        scores = (1 - doubt) ** 3 * random.random(100)
        found += [
            {"image_id": image, "category_id": label, "bbox": box, "score": score}
            for label, box, score in zip(
                labels.tolist(), guesses.round(2).tolist(), scores.round(5).tolist(), strict=True
            )
        ]
    truth = {
        "images": [
            {"id": id, "file_name": f"{id}.jpg", "width": 640, "height": 480} for id in range(1, 5001)
        ],
        "categories": [{"id": id, "name": f"class {id}"} for id in range(1, 81)],
        "annotations": [box | {"id": id} for id, box in enumerate(true, 1)],
    }
    files = work / "truth.json", work / "results.json"
    for file, content in zip(files, (truth, found), strict=True):
        file.write_text(json.dumps(content))
    return files
