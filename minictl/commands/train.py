from typing import Any

import click

import minictl
from minictl.commands import options, output


@click.command()
@options.images("A folder of images, with its subfolders.")
@options.annotations
@options.training
@options.network
@options.box_frame
@options.common
def train(as_json: bool, **given: Any) -> None:
    """Train a Faster R-CNN on labelled base classes.

    `finetune` then adds new classes to it from a few shots.

    \b
      minictl train --images base/ --annotations base.json
    """
    summary = minictl.train(**given)
    if as_json:
        output.show_json(summary)
        return
    output.show_training(summary)
    output.suggest(given["run"], "Next, to add classes", "finetune", "--shots", "FILE")
