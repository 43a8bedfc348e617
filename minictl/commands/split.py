from pathlib import Path
from typing import Any

import click

import minictl
from minictl import defaults
from minictl.commands import options, output


@click.command()
@click.argument("source")
@click.option(
    "--novel",
    required=True,
    multiple=True,
    metavar="NAME",
    help="voc1, voc2, voc3, coco, or a class. Repeatable, or with commas between.",
)
@click.option("--k", type=int, required=True, help="Shots of each novel class.")
@click.option("--out", required=True, metavar="DIR", help="A folder that is new or empty.")
@click.option("--shot-lists", metavar="DIR", help="TFA's published lists, in place of a random draw.")
@click.option(
    "--exclude", multiple=True, metavar="CLASS", help="Drop the base images that hold it. Repeatable."
)
@options.images("A folder of a COCO file's images, if they are not beside it.")
@click.option("--test", metavar="FILE", help="COCO JSON of the test set.  [default: a fifth of SOURCE]")
@click.option("--max-test", type=int, metavar="N", help="Keep N of the test images.")
@options.seed
@options.as_json
def split(as_json: bool, **given: Any) -> None:
    """Cut a labelled dataset into a few-shot benchmark.

    SOURCE is a VOCdevkit folder or a COCO JSON file.

    \b
      minictl split VOCdevkit/ --novel voc1 --k 1 --out voc1/
      minictl split labels.json --novel helmet,vest --k 5 --out trial/
    """
    summary = minictl.split(**given)
    if as_json:
        output.show_json(summary)
        return
    output.show_table(
        ["class", "kind", "labels", "hidden", "test"],
        [(r.name, "novel" if r.novel else "base", r.labels, r.hidden, r.test) for r in summary.classes],
    )
    output.say(
        f"Wrote {summary.base_images:,} base and {summary.test_images:,} test image(s) to {summary.out}"
    )
    folder = Path(summary.out)
    output.suggest(
        defaults.RUN,
        "Next",
        "train",
        "--images",
        str(folder / "base"),
        "--annotations",
        str(folder / "base.json"),
    )
