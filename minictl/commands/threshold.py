from typing import Any

import click

import minictl
from minictl.commands import options, output


def _by_class(
    ctx: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, float] | None:
    pairs = (value.rpartition("=") for value in values)
    return {name: click.FLOAT(score, option, ctx) for name, _, score in pairs} or None


@click.command()
@click.option(
    "--score",
    multiple=True,
    metavar="[CLASS=]S",
    callback=_by_class,
    help="The lowest score to keep, for one class or for all. Repeatable.",
)
@click.option("--precision", type=float, metavar="P", help="Cut where, by the review, this share is right.")
@options.selection
@options.common
def threshold(as_json: bool, **given: Any) -> None:
    """Select again from the candidates, with no network.

    Each call states the whole rule. With no option it is the default threshold.

    \b
      minictl threshold --score 0.4 --score helmet=0.25
      minictl threshold --precision 0.9
      minictl threshold --alpha 1.5 --max-per-class 300
    """
    summary = minictl.threshold(**given)
    if as_json:
        output.show_json(summary)
    else:
        output.show_mining(summary, given["run"])
