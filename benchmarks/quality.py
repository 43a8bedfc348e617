"""Mining quality: run the installed command with its defaults on each set's `test/`, and score it.

python benchmarks/quality.py SETS --work WORK

The truth is given to `minictl eval` only. Runs in `--work` are reused, so it can be stopped and started.
"""

import io
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from errors import FATES, FAULTS, SIZES, breakdown
from peer import Peer
from sets import DRAWS, command_line, find_sets, minictl, print_header, print_machine, print_row, shots_file

FIGURES = ("ap50", "ap", "precision", "recall", "f1")
EVERYDAY = "voc"  # its classes are ones that the networks were trained on
STRANGERS = ("aquarium", "nwpu")  # two sets with no class in common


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


def mine(run: Path, shots: Path, *folders: Path, quality: str) -> int:
    """The number of boxes kept."""
    images = [word for folder in folders for word in ("--images", folder)]
    summary = minictl("mine", "--run", run, "--fresh", "--quality", quality, "--shots", shots, *images)[0]
    return sum(row["kept"] for row in summary["classes"])


def score(run: Path, truth: Path) -> list[float]:
    mean = minictl("eval", "--run", run, "--truth", truth)[0]["mean"]
    ours, theirs = [mean["ap"], mean["ap50"], mean["ap75"]], raw_pycocotools(truth, run / "candidates.json")
    if any(abs(a - b) > 1e-6 for a, b in zip(ours, theirs, strict=True)):
        raise SystemExit(f"On {truth}, minictl eval gives {ours} and pycocotools {theirs}.")
    return [100 * mean[name] for name in FIGURES]


def peer_scores(run: Path, folder: Path, shots: Path) -> list[float]:
    """AP50 and AP, each of whichever prompt does better."""
    peer, out = Peer(run), run.with_name("peer.json")
    prompted = (peer.predict(folder / "test", shots, out, by_names=by_names) for by_names in (False, True))
    ap, ap50, _ = map(max, *(raw_pycocotools(folder / "test.json", file) for file in prompted), strict=True)
    return [100 * ap50, 100 * ap]


def print_errors(errors: Counter[tuple[str, str]]) -> None:
    print_header(
        "size", "objects", *(f"% {fate}" for fate in FATES), *(f"false: {fault}" for fault in FAULTS)
    )
    for size in SIZES:
        objects = sum(errors[size, fate] for fate in FATES)
        shares = (100 * errors[size, fate] / max(1, objects) for fate in FATES)
        print_row(size, objects, *shares, *(errors[size, fault] for fault in FAULTS))


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--draws", nargs="+", choices=DRAWS, default=DRAWS, help="which shots")
    parser.add_argument("--quality", default="balanced")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    sets, errors = find_sets(options), Counter()

    for draw in options.draws:
        with_peer, rows = draw != "5b" and not options.no_peer, {}
        peer_names = ("peer: AP50", "AP") if with_peer else ()
        print_header(f"shots: {draw}", "AP50", "AP", "precision", "recall", "F1", *peer_names)
        for folder in sets:
            run, shots = options.work / folder.name, shots_file(folder, draw, options.work)
            mine(run, shots, folder / "test", quality=options.quality)
            rows[folder.name] = score(run, folder / "test.json")
            rows[folder.name] += peer_scores(run, folder, shots) if with_peer else []
            print_row(folder.name, *rows[folder.name])
            if draw == "5":
                errors += breakdown(run, folder / "test.json")
        if others := [row for name, row in rows.items() if name != EVERYDAY]:
            print_row(f"mean without {EVERYDAY}", *map(fmean, zip(*others, strict=True)))
    if errors:
        print_errors(errors)

    print_header("rare and absent classes, 5 shots", "")
    for folder in (folder for folder in sets if (folder / "rare.json").exists()):
        run, shots = options.work / folder.name, folder / "shots_5.json"
        mine(run, shots, folder / "test", folder / "empty", quality=options.quality)
        print_row(f"{folder.name}/test and /empty together: F1", score(run, folder / "rare.json")[-1])
        print_row(
            f"{folder.name}/empty: boxes kept", mine(run, shots, folder / "empty", quality=options.quality)
        )
    if len(pair := [folder for name in STRANGERS for folder in sets if folder.name == name]) == 2:
        kept = mine(
            options.work / pair[1].name, pair[0] / "shots_5.json", pair[1] / "test", quality=options.quality
        )
        print_row("{}'s shots on {}/test: boxes kept".format(*STRANGERS), kept)
    print_machine()


if __name__ == "__main__":
    main()
