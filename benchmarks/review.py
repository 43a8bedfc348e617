"""The review loop: a simulated reviewer tags the first boxes of each "worth reviewing" view of `pool/`.

python benchmarks/review.py SETS --work WORK

It answers from `pool.json`, through the real FiftyOne dataset, and rejects all that is under IoU 0.5.
"""

import json
from collections import defaultdict
from itertools import chain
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


def on_test(run: Path, folder: Path) -> tuple[float, float, float]:
    """AP50, AP, and F1 at the default threshold."""
    other = run.with_name(f"{run.name}-test")
    mine(folder / "test", prototypes=run / "prototypes.safetensors", run=other)
    mean = evaluate(folder / "test.json", run=other).mean
    return 100 * (mean.ap50 or 0), 100 * (mean.ap or 0), 100 * (mean.f1 or 0)


def main() -> None:
    options = command_line(__doc__).parse_args()
    figures = (name for figure in ("AP50", "AP", "F1") for name in (f"{figure} before", "after"))
    print_header("set", *figures, "classes with a cut")
    gains, cut, classes = [], [], 0
    for folder in find_sets(options, "pool"):
        run = options.work / folder.name
        (run / "review.json").unlink(missing_ok=True)
        names = [
            row.name for row in mine(folder / "pool", folder / "shots_5.json", run=run, fresh=True).classes
        ]
        before = on_test(run, folder)
        review(run, folder, names)
        mine(run=run)
        after = on_test(run, folder)

        rows = threshold(run=run, precision=PRECISION).classes
        found = {row.name for row in rows if row.precision and row.precision.cut is not None}
        # `evaluate` leaves the reviewed boxes out, of the truth and of what was kept.
        cut += [row.scores for row in evaluate(folder / "pool.json", run=run).classes if row.name in found]
        gains.append(after[0] - before[0])
        classes += len(names)
        print_row(folder.name, *chain(*zip(before, after, strict=True)), f"{len(found)} of {len(names)}")
    print(f"\nThe mean gain is {fmean(gains):.2f} AP50, and {len(cut)} of {classes} classes have a cut.")
    if cut:
        precision, recall = (
            fmean(getattr(scores, name) or 0 for scores in cut) for name in ("precision", "recall")
        )
        print(f"Their unreviewed kept boxes: precision {precision:.3f}, recall {recall:.3f}.")
    print_machine()


if __name__ == "__main__":
    main()
