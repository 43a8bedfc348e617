"""Small objects in a large image: 500 coins of 40 px on a 6000 x 4000 picture, from five shots.

python benchmarks/crowd.py --work WORK

The coins and the ground are scikit-image's sample photographs.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

from sets import minictl, print_header, print_machine, print_row

SIZE, SIDE, COUNT, SHOTS = (6000, 4000), 40, 500, 5
COINS = [(131, 27, 180, 75), (245, 95, 297, 145), (17, 232, 76, 289), (305, 16, 365, 72)]


def draw(file: Path) -> list[list[int]]:
    random, picture, mask = np.random.default_rng(0), Image.new("RGB", SIZE), Image.new("L", (SIDE, SIDE))
    grounds = [Image.fromarray(load()) for load in (data.grass, data.gravel, data.brick)]
    for x in range(0, SIZE[0], 512):
        for y in range(0, SIZE[1], 512):
            picture.paste(grounds[random.integers(3)], (x, y))
    picture = Image.blend(picture, Image.new("RGB", SIZE, "olive"), 0.5)
    ImageDraw.Draw(mask).ellipse((0, 0, SIDE, SIDE), 255)
    cells = np.argwhere(np.ones((SIZE[0] // 100, SIZE[1] // 100)))
    corners = 100 * random.permutation(cells)[:COUNT] + random.integers(100 - SIDE, size=(COUNT, 2))
    for x, y in corners.tolist():
        coin = Image.fromarray(data.coins()).crop(COINS[random.integers(len(COINS))]).resize(mask.size)
        picture.paste(coin.rotate(random.uniform(0, 360)), (x, y), mask)
    file.parent.mkdir(parents=True, exist_ok=True)
    picture.save(file, quality=92)
    return [[x, y, SIDE, SIDE] for x, y in corners.tolist()]


def write_labels(file: Path, boxes: list[list[int]]) -> Path:
    annotations = [{"id": n, "image_id": 1, "category_id": 1, "bbox": box} for n, box in enumerate(boxes, 1)]
    images, categories = [{"id": 1, "file_name": "crowd.jpg"}], [{"id": 1, "name": "class_1"}]
    file.write_text(json.dumps({"images": images, "categories": categories, "annotations": annotations}))
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the picture and the run")
    work = parser.parse_args().work
    boxes, run = draw(work / "images" / "crowd.jpg"), ("--run", work / "run")
    shots, truth = write_labels(work / "shots.json", boxes[:SHOTS]), write_labels(work / "truth.json", boxes)
    summary, seconds = minictl("mine", *run, "--images", work / "images", "--shots", shots)
    mean = minictl("eval", *run, "--truth", truth)[0]["mean"]
    print_header("views encoded", "seconds", "kept", "precision", "recall")
    figures = (100 * mean[name] for name in ("precision", "recall"))
    print_row(summary["encoded"], seconds, summary["classes"][0]["kept"], *figures)
    print_machine()


if __name__ == "__main__":
    main()
