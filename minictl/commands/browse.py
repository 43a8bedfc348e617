import os
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from minictl import defaults
from minictl.commands import options, output


@click.command()
@options.images("Before any mining, images to draw shots in. With --predictions, where its images are.")
@click.option("--predictions", metavar="FILE", help="COCO JSON with scores, to show in place of the run.")
@click.option(
    "--truth", metavar="FILE", help="COCO JSON of true labels: shows hits, false alarms and misses."
)
@options.box_frame
@click.option(
    "--max-images", default=defaults.MAX_IMAGES, show_default=True, metavar="N", help="The most to load."
)
@click.option(
    "--port", type=int, help=f"On this machine's loopback.  [default: the first free from {defaults.PORT}]"
)
@click.option("--browser/--no-browser", default=True, help="Whether to open a browser tab.")
@options.common
def browse(as_json: bool, **given: Any) -> None:
    """Review the mined boxes in the FiftyOne App.

    Tag boxes accept or reject, move them, relabel them or draw new ones. All is saved as you go.

    \b
      minictl browse
      minictl browse --images base/
      minictl browse --predictions boxes.json --truth val.json --images val/
    """
    open_app(as_json, **given)


def open_app(as_json: bool, **given: Any) -> None:
    from minictl.browsing.opening import browse_in_app

    os.environ.setdefault("FIFTYONE_LOGGING_LEVEL", "ERROR")
    with redirect_stdout(sys.stderr):  # FiftyOne prints its own messages
        summary = browse_in_app(**given)
    if as_json:
        output.show_json(summary)
    elif summary.changed:
        output.say(f"\n{summary.changed:,} change(s) are saved in {summary.saved_to}.")
        output.suggest(given["run"], "Next, to learn from them", "mine")
