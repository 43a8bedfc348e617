"""What the benchmarks share: the labelled sets, and running the installed command."""

import json
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any


def find_sets(folder: Path, names: list[str] | None = None) -> list[Path]:
    """Each subfolder with `test/`, `test.json` and `shots_5.json`."""
    sets = sorted(
        file.parent for file in folder.glob("*/shots_5.json") if not names or file.parent.name in names
    )
    if not sets:
        sys.exit(f"{folder} holds no set. docs/benchmarks.md gives the layout.")
    return sets


def minictl(*arguments: object) -> tuple[dict[str, Any], float]:
    """The command's JSON summary, and the seconds that it took."""
    command = [str(Path(sys.executable).with_name("minictl")), *map(str, arguments), "--json"]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)}\n{done.stderr}")
    return json.loads(done.stdout), time.perf_counter() - start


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
    packages = ", ".join(f"{name} {version(name)}" for name in ("minictl", "torch", "transformers"))
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {packages}")
