"""The limits of docs/inputs.md, tried from both sides under a cap on memory and time.

python benchmarks/limits.py --work WORK

The inputs are made here. The script fails if a case passes its cap, or ends otherwise than it should.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sets import COMMAND, print_header, print_machine, print_row


@dataclass(frozen=True)
class Case:
    name: str
    command: list[str]
    says: str
    seconds: int = 10
    gigabytes: int = 1


def coco(images: int, boxes: int, classes: int, points: int = 0) -> dict[str, Any]:
    random = np.random.default_rng(0)
    mask = [random.uniform(0, 480, 2 * points).round(2).tolist()]
    rows = random.uniform((0, 0, 20, 20), (400, 300, 200, 150), (boxes, 4)).round(2).tolist()
    return {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 640, "height": 480} for n in range(images)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(classes)],
        "annotations": [
            {"id": n, "image_id": n % images, "category_id": n % classes, "bbox": box, "segmentation": mask}
            for n, box in enumerate(rows)
        ],
    }


def make_inputs() -> None:
    for folder in ("small", "large", "too-large"):
        Path(folder).mkdir()
    picture = Image.effect_noise((640, 480), 60)
    picture.save("small/0.png")
    picture.resize((13_300, 13_300), Image.Resampling.NEAREST).convert("RGB").save("large/a.png")
    Image.new("1", (13_400, 13_400)).save("too-large/a.png")
    with Path("long.json").open("wb") as file:
        file.truncate((4 << 30) + 1)
    Path("deep.json").write_text('{"images":' + "[" * 10**7)
    shapes = {
        "coco": (118_000, 860_000, 80, 28),  # with masks as long as COCO's
        "few": (1, 3, 1),
        "many-shots": (1, 10_001, 1),
        "many-classes": (1, 2001, 2001),
        "most-shots": (1, 10_000, 5),
        "most-classes": (1, 500, 500),
    }
    for name, shape in shapes.items():
        Path(f"small/{name}.json").write_text(json.dumps(coco(*shape)))


def mine(images: str, shots: str) -> list[str]:
    return [COMMAND, "mine", "--fresh", "--images", images, "--shots", shots]


READ = "from minictl.data.coco import *; print(len(read_coco(Path('small/coco.json')).entries))"
CASES = [
    Case("an image of 180 million pixels", mine("too-large", "small/few.json"), "over the limit"),
    Case("a JSON file over 4 GiB", mine("small", "long.json"), "over the limit"),
    Case("JSON nested 10 million deep", mine("small", "deep.json"), "deeper than the limit"),
    Case("10,001 shots", mine("small", "small/many-shots.json"), "over the limit"),
    Case("2,001 classes", mine("small", "small/many-classes.json"), "over the limit"),
    Case("reading 118,000 images, 860,000 boxes and masks", [sys.executable, "-c", READ], "118000", 30, 3),
    Case("mining an image of 177 million pixels", mine("large", "small/few.json"), "Kept", 600, 8),
    Case("mining with 10,000 shots", mine("small", "small/most-shots.json"), "Kept", 600, 8),
    Case("mining with 500 classes", mine("small", "small/most-classes.json"), "Kept", 600, 8),
]


def attempt(case: Case) -> bool:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (case.gigabytes * 10**9,) * 2)

    began = time.monotonic()
    command = ["timeout", str(case.seconds), *case.command]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, preexec_fn=cap)
    assert process.stdout
    output = process.stdout.read().decode()
    peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1e6
    good = case.says in output and "Traceback" not in output and "Warning" not in output
    outcome = ("refused" if "limit" in case.says else "done") if good else f"FAILED: {output[-400:]!r}"
    print_row(case.name, f"{case.seconds} s, {case.gigabytes} GB", outcome, time.monotonic() - began, peak)
    return good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the inputs and the run")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases with this in their name")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    os.chdir(options.work)
    if not Path("small/most-classes.json").exists():
        with ProcessPoolExecutor(1) as apart:  # or its memory would count as each case's
            apart.submit(make_inputs).result()
    print_header("case", "cap", "outcome", "seconds", "peak GB")
    outcomes = [attempt(case) for case in CASES if options.only in case.name]
    print_machine()
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
