"""Speed: the commands from a cold start, and the networks beside stock transformers.

python benchmarks/speed.py SETS --work WORK --only aquarium

Run it on an idle machine, with the models downloaded. It deletes its own earlier run in `--work`.
"""

import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers
from PIL import Image

import minictl as api
from minictl import defaults
from sets import COMMAND, command_line, find_sets, minictl, print_header, print_machine, print_row

STOCK_IMAGES = 12


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@torch.no_grad()
def stock_seconds_an_image(files: list[Path]) -> float:
    """The same two networks, at the same sizes, as their model cards run them."""
    processor = transformers.OwlViTProcessor.from_pretrained(defaults.PROPOSER)
    proposer = transformers.OwlViTForObjectDetection.from_pretrained(defaults.PROPOSER)
    sized = {"size": {"height": 448, "width": 448}, "do_center_crop": False}
    resizer = transformers.AutoImageProcessor.from_pretrained(defaults.DISCRIMINATOR, **sized)
    discriminator = transformers.AutoModel.from_pretrained(defaults.DISCRIMINATOR)

    def look(file: Path) -> None:
        image = Image.open(file).convert("RGB")
        proposer(**processor(text=[["an object"]], images=image, return_tensors="pt"))
        discriminator(**resizer(images=image, return_tensors="pt"))

    look(files[0])
    return seconds(lambda: list(map(look, files))) / len(files)


def main() -> None:
    options = command_line(__doc__).parse_args()
    print_header("set", "work", "seconds")
    for folder in find_sets(options):
        run, files = options.work / f"{folder.name}-speed", sorted((folder / "test").iterdir())
        shutil.rmtree(run, ignore_errors=True)

        def report(work: str, taken: float, name: str = folder.name) -> None:
            print_row(name, work, f"{taken:.2f}")

        help_command = [COMMAND, "--help"]
        report("`--help`", seconds(partial(subprocess.run, help_command, capture_output=True)))
        summary, first = minictl(
            "mine", "--run", run, "--images", folder / "test", "--shots", folder / "shots_5.json"
        )
        report(f"first `mine`, {summary['encoded']} images with the shots'", first)
        for shots in ("shots_1.json", "shots_10.json"):
            again, taken = minictl("mine", "--run", run, "--shots", folder / shots)
            report(f"`mine` with {shots}, {again['encoded']} new images", taken)
        report("`threshold`", minictl("threshold", "--run", run, "--alpha", 1)[1])
        report("`eval`", minictl("eval", "--run", run, "--truth", folder / "test.json")[1])
        report("`export`", minictl("export", "--run", run, "--out", run / "export")[1])
        report(
            "`minictl.mine` with shots_5.json, cached",
            seconds(partial(api.mine, shots=folder / "shots_5.json", run=run)),
        )
        report("`minictl.threshold`", seconds(partial(api.threshold, run=run)))
        report("an image: first `mine`, start-up included", first / summary["encoded"])
        report("an image: stock transformers, networks only", stock_seconds_an_image(files[:STOCK_IMAGES]))
    print_machine()


if __name__ == "__main__":
    main()
