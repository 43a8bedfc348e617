"""Every command, from a cold start and from Python, on a small and a large input."""

import shutil
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import minictl as api
from made_inputs import large_run, repeated_set, small_run
from scale import USUAL
from sets import COMMAND, minictl, print_header, print_row, seconds

type Options = dict[str, object]

STEPS = 10
BROWSED = 10_000


def jobs(home: Path, shots: Path, novel: str, turn: int) -> list[tuple[str, str, Options]]:
    """Each one's name, command and options. A second turn finds nothing done but the cache."""
    run, cut = {"run": home / "run"}, home / f"split-{turn}"
    own = {"run": home / f"base-{turn}", "iterations": STEPS}
    learning = run | {"images": home / "images", "shots": shots, "quality": "fast", "seed": turn}
    return [
        ("`prototypes`, from the cache", "prototypes", learning),
        ("`mine`, from the cache", "mine", learning),
        ("`threshold`", "threshold", run | {"alpha": turn}),
        ("`eval`", "eval", run | {"truth": home / "truth.json"}),
        ("`export`", "export", run | {"out": home / f"export-{turn}"}),
        (f"`retrain`, {STEPS} steps", "retrain", run | {"iterations": STEPS, "seed": turn}),
        ("`predict`", "predict", run | {"images": home / "images", "out": home / "boxes.json"}),
        ("`split`", "split", {"source": home / "truth.json", "novel": novel, "k": 5, "out": cut}),
        (
            f"`train`, {STEPS} steps",
            "train",
            own | {"images": cut / "base", "annotations": cut / "base.json"},
        ),
        (f"`finetune`, {STEPS} steps", "finetune", own | {"shots": cut / "shots.json"}),
    ]


def as_a_command(command: str, options: Options) -> float:
    words = [value if name == "source" else f"--{name}={value}" for name, value in options.items()]
    return minictl(command, *words)[1]


def as_a_function(command: str, options: Options) -> float:
    return seconds(partial(getattr(api, "evaluate" if command == "eval" else command), **options))


def every_command(source: Path, work: Path) -> None:
    sizes, shots, columns = (USUAL, 10 * USUAL), source / "shots_5.json", []
    for home in (repeated_set(source, count, work) for count in sizes):
        first = api.mine(home / "images", shots, quality="fast", run=home / "run")
        for turn, call in enumerate((as_a_command, as_a_function), 1):
            own = jobs(home, shots, first.classes[0].name, turn)
            columns.append([call(command, options) for _, command, options in own])
    print_header("seconds", *(f"{count} images: {way}" for count in sizes for way in ("command", "Python")))
    print_row(
        "`--help`", seconds(partial(subprocess.run, [COMMAND, "--help"], capture_output=True)), "", "", ""
    )
    for (name, _, _), *row in zip(own, *columns, strict=True):
        print_row(name, *row)


def browsing(source: Path, work: Path) -> None:
    run = large_run(small_run(source, work), work / "browsed", BROWSED)
    print_header(f"`browse`, {BROWSED:,} images, all loaded", "seconds")
    for turn in ("first opening", "second opening"):
        start = time.perf_counter()
        command = [COMMAND, "browse", "--run", str(run.folder), "--no-browser", "--max-images", str(BROWSED)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr or () if line.startswith("The App is at"))
            print_row(turn, time.perf_counter() - start)
            process.send_signal(signal.SIGINT)
    shutil.rmtree(work / "browsed")
