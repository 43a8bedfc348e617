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
    from minictl.training.summary import TrainingSummary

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
        say(f"... and {len(lines) - MOST_LINES} more. --json lists them all.")


def show_doubts(classes: Sequence[ClassShots | ClassSummary]) -> None:
    show_some([f"{row.name}: {doubt}" for row in classes for doubt in row.doubts])


def show_skipped(skipped: dict[str, str]) -> None:
    show_some([f"Skipped {name}: {why}." for name, why in skipped.items()])


def repeated(option: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (option, value)]


def suggest(run: str, purpose: str, command: str, *options: str) -> None:
    where = () if run == defaults.RUN else ("--run", run)
    say(f"{purpose}: {shlex.join(['minictl', command, *where, *options])}")


def show_mining(summary: MiningSummary, run: str) -> None:
    rows = summary.classes
    columns = ["class", "shots", "candidates", "threshold", "kept"]
    columns += ["accepted", "rejected"] if any(row.accepted or row.rejected for row in rows) else []
    cells = (
        (r.name, r.shots, r.candidates, r.threshold and f"{r.threshold:.3f}", r.kept, r.accepted, r.rejected)
        for r in rows
    )
    show_table(columns, [row[: len(columns)] for row in cells])
    for row in rows:
        if row.precision:
            say(f"{row.name}: {row.precision}")
    show_doubts(rows)
    show_skipped(summary.skipped)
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
        suggest(run, "Next, to accept or reject boxes", "browse")
        suggest(run, "Or, to train a detector on them", "retrain")


def show_training(summary: TrainingSummary) -> None:
    show_table(
        ["class", "kind", "labels", "mined", "ignored"],
        [(r.name, "novel" if r.novel else "base", r.labels, r.mined, r.ignored) for r in summary.classes],
    )
    say(
        f"Trained {summary.backbone}-FPN, {summary.mode}, for {summary.iterations:,} steps "
        f"on {summary.images:,} image(s)."
    )
    if summary.correction:
        say(f"A {summary.correction} corrects its scores.")
    if summary.online_share is not None:
        say(f"By the end, {summary.online_share:.0%} of the mined boxes were the teacher's.")
    if summary.peak_gpu_gb:
        say(f"Peak GPU memory: {summary.peak_gpu_gb:.1f} GB.")
    say(f"Model:  {summary.model_file}")
    say(f"Report: {summary.report}" if summary.report else f"Logs:   {summary.logs}")
