"""Summaries on stdout. Users' names are always plain text here, never rich's markup."""

import dataclasses
import json
import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from minictl import defaults
from minictl.errors import printable

if TYPE_CHECKING:
    from minictl.mining.summary import ClassShots, ClassSummary, MiningSummary

MOST_LINES = 8  # of a list that the report has in full


def show_json(summary: Any) -> None:
    click.echo(json.dumps(dataclasses.asdict(summary), indent=2))


def show_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], totals: Iterable[Sequence[object]] = ()
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(
        Column(columns[0], overflow="fold"),
        *(Column(name, justify="right", no_wrap=True) for name in columns[1:]),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
    )
    for style, group in ((None, rows), ("bold", totals)):
        for row in group:
            table.add_row(*("-" if cell is None else printable(str(cell)) for cell in row), style=style)
    Console(markup=False, emoji=False, highlight=False).print(table)


def say(text: str) -> None:
    click.echo(printable(text))


def show_some(lines: Sequence[str]) -> None:
    for line in lines[:MOST_LINES]:
        say(line)
    if len(lines) > MOST_LINES:
        say(f"... and {len(lines) - MOST_LINES} more, in the report.")


def show_doubts(classes: "Sequence[ClassShots | ClassSummary]") -> None:
    show_some([f"{row.name}: {doubt}" for row in classes for doubt in row.doubts])


def suggest(run: str, purpose: str, command: str, *options: str) -> None:
    where = () if run == defaults.RUN else ("--run", run)
    say(f"{purpose}: {shlex.join(['minictl', command, *where, *options])}")


def show_mining(summary: "MiningSummary", run: str) -> None:
    rows = summary.classes
    show_table(
        ["class", "shots", "candidates", "threshold", "kept"],
        [
            (r.name, r.shots, r.candidates, None if r.threshold is None else f"{r.threshold:.3f}", r.kept)
            for r in rows
        ],
    )
    show_doubts(rows)
    show_some([f"Skipped {name}: {why}." for name, why in summary.skipped.items()])
    if summary.set_aside:
        say(
            "Set aside as labelled already: "
            + ", ".join(f"{n} on {name}" for name, n in summary.set_aside.items())
        )
    say(f"Kept {sum(row.kept for row in rows):,} boxes in {summary.images:,} image(s), by {summary.rule}.")
    say(f"Boxes:  {summary.mined_file}")
    say(f"Report: {summary.report}")
    if summary.images < summary.pool_size:
        suggest(run, f"Next, if the report looks right, mine all {summary.pool_size:,} images", "mine")
    else:
        example = f"{rows[0].name}={min(1, (rows[0].threshold or 0.4) + 0.1):.2f}"
        suggest(run, "Next, look at the report. To move a threshold", "threshold", "--score", example)
