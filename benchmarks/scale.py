"""Large files, and ten times the images."""

import io
import time
from contextlib import redirect_stdout
from pathlib import Path

from made_inputs import coco_sized, large_run, repeated_set, small_run
from sets import apart, measured, minictl, print_header, print_row

USUAL = 80  # images


def evaluation(work: Path) -> None:
    truth, results = coco_sized(work)
    theirs, baseline = apart(raw_pycocotools, truth, results)
    summary, taken = minictl("eval", "--truth", truth, "--predictions", results)
    ours = [summary["mean"][name] for name in ("ap", "ap50", "ap75")]
    if any(abs(a - b) > 1e-9 for a, b in zip(ours, theirs, strict=True)):
        raise SystemExit(f"minictl eval gives {ours} and pycocotools {theirs}.")
    print_row("`eval`, 500,000 results", "raw pycocotools", baseline, taken, baseline / taken, "", "included")


def raw_pycocotools(truth_file: Path, results_file: Path) -> tuple[list[float], float]:
    """AP, AP50 and AP75, and the seconds."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    start = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        truth = COCO(truth_file)
        scoring = COCOeval(truth, truth.loadRes(str(results_file)), "bbox")
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
    return list(scoring.stats[:3]), time.perf_counter() - start


def thresholding(source: Path, work: Path) -> None:
    run = apart(large_run, small_run(source, work), work / "candidates", 100_000, 50)
    summary, taken, peak = measured("threshold", "--run", run.folder)
    total, kept = (sum(row[name] for row in summary["classes"]) for name in ("candidates", "kept"))
    print_row(
        f"`threshold`, {total:,} candidates, {kept:,} kept, {peak:.1f} GB", "", "", taken, "", "", "included"
    )


def memory(source: Path, work: Path) -> None:
    print_header("work", "images", "seconds", "peak GB", "ten times the images: seconds", "peak GB", "ratio")
    homes = [repeated_set(source, count, work) for count in (USUAL, 10 * USUAL)]
    jobs = {
        "`mine --quality fast`": lambda home: (
            "mine",
            "--images",
            home / "images",
            "--shots",
            source / "shots_5.json",
            "--quality",
            "fast",
        ),
        "`retrain --iterations 40`": lambda home: ("retrain", "--iterations", 40),
    }
    for name, words in jobs.items():
        (_, *usual), (_, *large) = (measured(*words(home), "--run", home / "run") for home in homes)
        print_row(
            name,
            USUAL,
            usual[0],
            f"{usual[1]:.2f}",
            large[0],
            f"{large[1]:.2f}",
            f"{large[1] / usual[1]:.2f}",
        )
