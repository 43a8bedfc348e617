"""Mining quality: run the installed command with its defaults on each set's `test/`, and score it.

python benchmarks/quality.py SETS --work WORK

The truth is given to `minictl eval` only. Runs in `--work` are reused, so it can be stopped and started.
"""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sets import command_line, find_sets, minictl, print_header, print_machine, print_row

FIGURES = ("ap50", "ap", "precision", "recall", "f1")


def raw_pycocotools(truth_file: Path, candidates_file: Path) -> list[float]:
    """AP, AP50 and AP75 with none of minictl's code: only the ids are translated."""
    with redirect_stdout(io.StringIO()):
        truth, found = COCO(truth_file), COCO(candidates_file)
        image_ids = {image["file_name"]: id for id, image in truth.imgs.items()}
        class_ids = {category["name"]: id for id, category in truth.cats.items()}
        results = [
            box
            | {
                "image_id": image_ids[found.imgs[box["image_id"]]["file_name"]],
                "category_id": class_ids[found.cats[box["category_id"]]["name"]],
            }
            for box in found.anns.values()
        ]
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return list(evaluation.stats[:3])


def score(run: Path, shots: Path, truth: Path, *folders: Path) -> list[float]:
    images = [word for folder in folders for word in ("--images", folder)]
    minictl("mine", "--run", run, "--fresh", "--shots", shots, *images)
    mean = minictl("eval", "--run", run, "--truth", truth)[0]["mean"]
    ours, theirs = [mean["ap"], mean["ap50"], mean["ap75"]], raw_pycocotools(truth, run / "candidates.json")
    if any(abs(a - b) > 1e-6 for a, b in zip(ours, theirs, strict=True)):
        raise SystemExit(f"On {truth}, minictl eval gives {ours} and pycocotools {theirs}.")
    return [100 * mean[name] for name in FIGURES]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--shots", type=int, default=5, help="use shots_K.json")
    options = parser.parse_args()
    sets, shots = find_sets(options), f"shots_{options.shots}.json"

    print_header("set", "AP50", "AP", "precision", "recall", "F1")
    rows = []
    for folder in sets:
        rows.append(score(options.work / folder.name, folder / shots, folder / "test.json", folder / "test"))
        print_row(folder.name, *rows[-1])
    print_row("mean", *map(fmean, zip(*rows, strict=True)))

    for folder in (folder for folder in sets if (folder / "rare.json").exists()):
        run = options.work / folder.name
        rare = score(run, folder / shots, folder / "rare.json", folder / "test", folder / "empty")
        print_row(f"{folder.name}, rare case", *rare)
        minictl("mine", "--run", run, "--images", folder / "empty")
        kept = len(json.loads((run / "mined.json").read_bytes())["annotations"])
        print(f"\nBoxes kept when {folder.name}/empty is mined alone: {kept}")
    print_machine()


if __name__ == "__main__":
    main()
