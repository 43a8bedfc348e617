from typing import Any

import click

import minictl
from minictl import defaults
from minictl.commands import options, output


@click.command()
@options.images("A folder of images to search, with its subfolders.")
@options.shots
@click.option("--annotations", metavar="FILE", help="COCO JSON of labels that the images have already.")
@click.option("--prototypes", metavar="FILE", help="A file from `minictl prototypes`, in place of --shots.")
@options.detector(defaults.STARTER)
@click.option(
    "--co-mining/--no-co-mining", default=None, help="Calibrate the scores (MINI, Eq. 4).  [default: on]"
)
@click.option("--sample", type=int, metavar="N", help="Try N images first. The full run reuses the work.")
@options.selection
@options.learning
@options.common
def mine(as_json: bool, **given: Any) -> None:
    """Find every instance of the shots' classes in the images.

    The run remembers its options, so a second call needs only what has changed.

    \b
      minictl mine --images base/ --shots novel.json --sample 50
      minictl mine
      minictl mine --shots more.json
    """
    summary = minictl.mine(**given)
    if as_json:
        output.show_json(summary)
    else:
        output.show_mining(summary, given["run"])
