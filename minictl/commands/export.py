from typing import Any

import click

import minictl
from minictl.commands import options, output


@click.command()
@click.option("--out", required=True, metavar="DIR", help="A folder that is new or empty.")
@click.option("--format", type=click.Choice(["coco", "yolo"]), default="coco", show_default=True)
@click.option("--only-mined", is_flag=True, help="Leave the base labels and the shots out.")
@options.common
def export(as_json: bool, **given: Any) -> None:
    """Write the images and all their boxes as a dataset for other tools.

    \b
      minictl export --format yolo --out dataset/
      minictl export --format coco --out for-cvat/ --only-mined
    """
    summary = minictl.export(**given)
    if as_json:
        output.show_json(summary)
        return
    output.show_table(["source", "boxes"], summary.boxes.items())
    output.show_some(summary.notes)
    output.say(f"Wrote {summary.images:,} image(s) as {summary.format.upper()} to {summary.out}")
