"""The commands that run no network, on a large run: a small one's images and candidates, repeated.

python benchmarks/large_run.py MINED_RUN --work WORK --images 10000
"""

import argparse
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from minictl.data.images import inspect_image
from minictl.mining.store import Result, read_result, write_result
from minictl.run import Run
from sets import COMMAND, minictl, print_header, print_machine, print_row


def enlarge(small: Run, large: Run, folder: Path, count: int) -> None:
    result, images = read_result(small), []
    folder.mkdir(parents=True)
    for number, mined in zip(range(count), cycle(result.images)):
        path = folder / f"{number}-{mined.image.path.name}"
        path.write_bytes(
            mined.image.path.read_bytes() + str(number).encode()
        )  # the same pixels, another image
        images.append(replace(mined, id=number, image=inspect_image(path, path.name)))
    large.store.mkdir(parents=True)
    shutil.copy(small.record_file, large.record_file)
    write_result(large.result, Result(result.about, images))


def seconds_to_open(run: Run, count: int) -> float:
    start = time.perf_counter()
    command = [COMMAND, "browse", "--run", str(run.folder), "--no-browser", "--max-images", str(count)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr or () if line.startswith("The App is at"))
        taken = time.perf_counter() - start
        process.send_signal(signal.SIGINT)
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Run)
    parser.add_argument("--work", type=Path, required=True, help="a new folder")
    parser.add_argument("--images", type=int, default=10_000)
    options = parser.parse_args()
    run = Run(options.work / "run")
    enlarge(options.run, run, options.work.absolute() / "images", options.images)
    print_header("work", "seconds")
    print_row("`threshold`", minictl("threshold", "--run", run.folder)[1])
    print_row("`export`", minictl("export", "--run", run.folder, "--out", options.work / "export")[1])
    for turn in ("first", "second"):
        print_row(f"`browse`, {turn} opening", seconds_to_open(run, options.images))
    print_machine()


if __name__ == "__main__":
    main()
