from typing import Any

import click

import minictl
from minictl import defaults
from minictl.commands import options, output


@click.command()
@options.images("A folder of images, with its subfolders.")
@click.option(
    "--out", default=defaults.PREDICTIONS, show_default=True, metavar="FILE", help="The COCO JSON to write."
)
@options.detector("the run's latest model, else what it mined with")
@options.device
@options.common
def predict(as_json: bool, **given: Any) -> None:
    """Find the classes in new images, with a trained model.

    A model file is enough: it needs no run folder.

    \b
      minictl predict --images new/ --out boxes.json
      minictl predict --images new/ --detector retrained.safetensors
    """
    summary = minictl.predict(**given)
    if as_json:
        output.show_json(summary)
        return
    output.show_table(["class", "boxes"], summary.boxes.items())
    output.show_skipped(summary.skipped)
    output.say(
        f"{summary.detector} saw {summary.images:,} image(s). Weak boxes are included: filter by score."
    )
    output.say(f"Boxes: {summary.out}")
    folders = output.repeated("--images", given["images"])
    output.suggest(given["run"], "Next, to look at them", "browse", "--predictions", summary.out, *folders)
