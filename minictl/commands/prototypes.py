from typing import Any

import click

import minictl
from minictl.commands import options, output


@click.command()
@options.shots
@options.images("A folder like those to be mined: a sample of it is the background.")
@options.learning
@options.common
def prototypes(as_json: bool, **given: Any) -> None:
    """Check the shots, and save what they teach for reuse.

    \b
      minictl prototypes --shots novel.json --images base/
      minictl mine --run other-run --images other/ --prototypes minictl-run/prototypes.safetensors
    """
    summary = minictl.prototypes(**given)
    if as_json:
        output.show_json(summary)
        return
    output.show_table(["class", "shots"], [(row.name, row.shots) for row in summary.classes])
    output.show_doubts(summary.classes)
    output.say(f"Prototypes: {summary.prototypes_file}")
    output.say(f"The shots:  {summary.report}")
    folders = output.repeated("--images", given["images"] or ["DIR"])
    output.suggest(given["run"], "Next", "mine", *folders, "--prototypes", summary.prototypes_file)
