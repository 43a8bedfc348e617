"""The review loop: a simulated reviewer tags the first boxes of each "worth reviewing" view of `pool/`.

python benchmarks/review.py SETS --work WORK

It answers from `pool.json`, through the real FiftyOne dataset, and rejects all that is under IoU 0.5.
"""

import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from pycocotools import mask

from minictl import browse, evaluate, mine, threshold
from sets import command_line, find_sets, print_header, print_machine, print_row

DECISIONS = 30
PRECISION = 0.9


def true_boxes(file: Path) -> dict[tuple[str, str], list[list[float]]]:
    """By file name and class."""
    truth, boxes = json.loads(file.read_bytes()), defaultdict(list)
    images = {image["id"]: image["file_name"] for image in truth["images"]}
    names = {category["id"]: category["name"] for category in truth["categories"]}
    for box in truth["annotations"]:
        boxes[images[box["image_id"]], names[box["category_id"]]].append(box["bbox"])
    return boxes


def review(run: Path, folder: Path, classes: list[str]) -> None:
    dataset, truth = browse(run=run), true_boxes(folder / "pool.json")
    names = dict(zip(*dataset.values(["id", "file_name"]), strict=True))
    for name in classes:
        view, verdicts = dataset.load_saved_view(f"{name}: worth reviewing"), defaultdict(list)
        for patch in view.limit(DECISIONS):
            sides = (patch.metadata.width, patch.metadata.height) * 2
            box = [share * side for share, side in zip(patch.to_review.bounding_box, sides, strict=True)]
            true = truth[names[patch.sample_id], name]
            right = bool(true) and mask.iou([box], true, [0] * len(true)).max() >= 0.5
            verdicts["accept" if right else "reject"].append(patch.id)
        for verdict, ids in verdicts.items():
            view.select(ids).tag_samples(verdict)


def on_test(run: Path, folder: Path) -> tuple[float, float]:
    """AP50, and F1 at the default threshold."""
    other = run.with_name(f"{run.name}-test")
    mine(folder / "test", prototypes=run / "prototypes.safetensors", run=other)
    mean = evaluate(folder / "test.json", run=other).mean
    return 100 * (mean.ap50 or 0), 100 * (mean.f1 or 0)


def main() -> None:
    options = command_line(__doc__).parse_args()
    print_header("set", "AP50 before", "after", "gain", "F1 before", "after", "classes with a cut")
    gains, cut, classes = [], [], 0
    for folder in find_sets(options, "pool"):
        run = options.work / folder.name
        (run / "review.json").unlink(missing_ok=True)
        names = [
            row.name for row in mine(folder / "pool", folder / "shots_5.json", run=run, fresh=True).classes
        ]
        before, f1_before = on_test(run, folder)
        review(run, folder, names)
        mine(run=run)
        after, f1_after = on_test(run, folder)

        rows = threshold(run=run, precision=PRECISION).classes
        found = {row.name for row in rows if row.precision and row.precision.cut is not None}
        # `evaluate` leaves the reviewed boxes out, of the truth and of what was kept.
        cut += [row.scores for row in evaluate(folder / "pool.json", run=run).classes if row.name in found]
        gains.append(after - before)
        classes += len(names)
        print_row(folder.name, before, after, gains[-1], f1_before, f1_after, f"{len(found)} of {len(names)}")
    print_row("all", "", "", fmean(gains), "", "", f"{len(cut)} of {classes}")
    if cut:
        precision, recall = (
            fmean(getattr(scores, name) or 0 for scores in cut) for name in ("precision", "recall")
        )
        print(f"\nTheir unreviewed kept boxes: precision {precision:.2f}, recall {recall:.2f}.")
    print_machine()


if __name__ == "__main__":
    main()
