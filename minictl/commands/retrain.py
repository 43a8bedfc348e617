from typing import Any

import click

import minictl
from minictl.commands import options, output


@click.command()
@click.option(
    "--online/--offline", default=True, show_default=True, help="Whether a teacher mines more boxes."
)
@click.option("--shots-only", is_flag=True, help="Leave the mined boxes out, as a baseline.")
@click.option(
    "--mingle",
    type=click.Choice(["both", "proposals", "nms", "none"]),
    default="both",
    show_default=True,
    help="Where the offline boxes enter MINI's Eq. 6.",
)
@options.training
@options.network
@options.common
def retrain(as_json: bool, **given: Any) -> None:
    """Train a Faster R-CNN on the base labels, shots and mined boxes.

    The preset fills in what is left out. After a stop, the same command goes on from its checkpoint.

    \b
      minictl retrain --online
      minictl retrain --offline --backbone resnet50
    """
    summary = minictl.retrain(**given)
    if as_json:
        output.show_json(summary)
        return
    output.show_training(summary)
    output.suggest(given["run"], "Next", "predict", "--images", "DIR")
