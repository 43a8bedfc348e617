"""Small datasets with a known truth: real coins and a real cat's face, pasted on real textures."""

import json

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

CLASSES = [{"id": 7, "name": "coin"}, {"id": 3, "name": "cat"}]
SIZE = (320, 240)
COINS = [(131, 27, 180, 75), (245, 95, 297, 145), (17, 232, 76, 289), (305, 16, 365, 72)]


def scene(seed):
    """A picture, and its objects as (class name, [x, y, width, height])."""
    random = np.random.default_rng(seed)
    texture = Image.fromarray((data.grass, data.gravel, data.brick)[seed % 3]()).convert("RGB")
    picture = Image.blend(
        texture.crop((seed, seed, seed + 320, seed + 240)), Image.new("RGB", SIZE, "navy"), 0.7
    )
    objects = []
    for name, cell in zip(("coin", "coin", "cat"), random.permutation(6), strict=False):
        side = int(random.integers(50, 70) if name == "coin" else random.integers(80, 100))
        x, y = (
            int(cell % 3 * 106 + random.integers(106 - side)),
            int(cell // 3 * 120 + random.integers(120 - side)),
        )
        source, box = (
            (data.coins(), COINS[random.integers(4)])
            if name == "coin"
            else (data.chelsea(), (90, 20, 370, 300))
        )
        mask = Image.new("L", (side, side))
        ImageDraw.Draw(mask).ellipse((0, 0, side, side), 255)
        picture.paste(Image.fromarray(source).crop(box).resize((side, side)), (x, y), mask)
        objects.append((name, [x, y, side, side]))
    return picture, objects


def write_scenes(folder, seeds):
    """Save the scenes, and give their objects by file name."""
    folder.mkdir(parents=True)
    objects = {}
    for seed in seeds:
        picture, objects[f"{seed}.jpg"] = scene(seed)
        picture.save(folder / f"{seed}.jpg", quality=92)
    return objects


def coco(objects, classes=CLASSES):
    """A COCO document of {file name: [(class name, bbox), ...]}."""
    ids = {category["name"]: category["id"] for category in classes}
    boxes = [(100 + index, *box) for index, own in enumerate(objects.values()) for box in own]
    return {
        "images": [{"id": 100 + index, "file_name": name} for index, name in enumerate(objects)],
        "categories": [dict(category) for category in classes],
        "annotations": [
            {
                "id": n,
                "image_id": image,
                "category_id": ids[name],
                "bbox": bbox,
                "area": bbox[2] * bbox[3],
                "iscrowd": 0,
            }
            for n, (image, name, bbox) in enumerate(boxes, 1)
        ],
    }


def save(path, document):
    path.write_text(json.dumps(document))
    return path


def load(path):
    return json.loads(path.read_bytes())


def boxes_in(path):
    """The boxes of a COCO file as a sorted list of (file name, class name, bbox)."""
    document = load(path)
    images = {image["id"]: image["file_name"] for image in document["images"]}
    names = {category["id"]: category["name"] for category in document["categories"]}
    return sorted(
        (images[a["image_id"]], names[a["category_id"]], a["bbox"]) for a in document["annotations"]
    )


def write_devkit(devkit, names):
    """VOC2007's layout: four scenes to train on and one to test, whose first box is `difficult`."""
    year = devkit / "VOC2007"
    objects = write_scenes(year / "JPEGImages", range(5))
    for folder in ("Annotations", "ImageSets/Main"):
        (year / folder).mkdir(parents=True)
    (year / "ImageSets/Main/trainval.txt").write_text("0\n1\n2\n3\n")
    (year / "ImageSets/Main/test.txt").write_text("4\n")
    for number, own in enumerate(objects.values()):
        boxes = "".join(
            f"<object><name>{names[kind]}</name><difficult>{int((number, place) == (4, 0))}</difficult>"
            f"<bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
            "</bndbox></object>"
            for place, (kind, (x, y, w, h)) in enumerate(own)
        )
        size = "<size><width>{}</width><height>{}</height></size>".format(*SIZE)
        (year / f"Annotations/{number}.xml").write_text(f"<annotation>{size}{boxes}</annotation>")
    return objects
