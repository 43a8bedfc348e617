import sys
from contextlib import redirect_stdout
from typing import Any

import click

import minictl
from minictl import defaults
from minictl.commands import options, output
from minictl.commands.browse import open_app


@click.command()
@options.images("A folder of images to search, with its subfolders.")
@options.shots
@options.annotations
@click.option("--prototypes", metavar="FILE", help="A file from `minictl prototypes`, in place of --shots.")
@options.detector(defaults.STARTER)
@click.option(
    "--co-mining/--no-co-mining", default=None, help="Calibrate the scores (MINI, Eq. 4).  [default: on]"
)
@click.option("--calibrate", type=click.Choice(["before-nms", "after-nms"]), help="[default: before-nms]")
@click.option("--preset", type=click.Choice(["paper-voc", "paper-coco"]), help="Mine as the paper does.")
@click.option("--sample", type=int, metavar="N", help="Try N images first. The full run reuses the work.")
@click.option("--browse", is_flag=True, help="Open the result in the FiftyOne App.")
@options.selection
@options.learning
@options.common
def mine(as_json: bool, browse: bool, **given: Any) -> None:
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
    if browse:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            open_app(False, run=given["run"])
