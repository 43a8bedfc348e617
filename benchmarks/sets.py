"""What the benchmarks share: the labelled sets, and running the installed command."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

COMMAND = str(Path(sys.executable).with_name("minictl"))
DRAWS = ("5", "5b", "1")  # "5b" is the five shots a class that shots_10.json adds


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", type=Path, help="a folder of sets, laid out as docs/benchmarks.md says")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--only", nargs="+", metavar="SET")
    return parser


def find_sets(options: argparse.Namespace, needs: str = "test") -> list[Path]:
    found = sorted(file.parent for file in options.sets.glob("*/shots_5.json"))
    sets = [
        folder
        for folder in found
        if (folder / needs).exists() and folder.name in (options.only or [folder.name])
    ]
    if not sets:
        sys.exit(f"{options.sets} holds no such set. docs/benchmarks.md gives the layout.")
    return sets


def shots_file(folder: Path, draw: str, work: Path) -> Path:
    if draw != "5b":
        return folder / f"shots_{draw}.json"
    five, ten = (json.loads((folder / f"shots_{count}.json").read_bytes()) for count in (5, 10))
    first = [box["bbox"] for box in five["annotations"]]
    ten["annotations"] = [box for box in ten["annotations"] if box["bbox"] not in first]
    home = work / f"{folder.name}-shots"
    shutil.copytree(folder / "shots", home / "shots", dirs_exist_ok=True, copy_function=shutil.copyfile)
    (home / "shots_5b.json").write_text(json.dumps(ten))
    return home / "shots_5b.json"


def minictl(*arguments: object) -> tuple[dict[str, Any], float]:
    """The command's JSON summary, and the seconds that it took."""
    return measured(*arguments)[:2]


def measured(*arguments: object) -> tuple[dict[str, Any], float, float]:
    """As `minictl`, with the peak of its memory in GB."""
    command, start = [COMMAND, *map(str, arguments), "--json"], time.perf_counter()
    with TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=out, stderr=errors).pid, 0)
        taken = time.perf_counter() - start
        out.seek(0), errors.seek(0)
        if status:
            sys.exit(f"{' '.join(command)}\n{errors.read()}")
        return json.load(out), taken, usage.ru_maxrss / 1e6


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """In a new process, so that neither side of a race inherits the other's memory, or its settings."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def print_row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def print_machine() -> None:
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("minictl", "torch", "torchvision", "transformers")
    )
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {packages}")
