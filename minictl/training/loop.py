"""The one training loop. What a step teaches is the caller's business."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from minictl import ranks
from minictl.training.batches import Batch
from minictl.training.examples import TrainingSet
from minictl.training.history import Window, trouble
from minictl.training.logs import event_log
from minictl.training.presets import Plan
from minictl.training.state import State
from minictl.training.teacher import update_ema

type Figures = dict[str, Tensor]
type Step = Callable[[Batch], tuple[Figures, Figures]]  # one pass, to its losses and its counts of boxes

WINDOW = 20  # steps between looks at the losses, each of which makes a GPU wait
SECONDS_A_CHECKPOINT = 60
MOST_GRADIENT = 35.0


@dataclass(frozen=True)
class Stage:
    """A stretch of the plan's steps."""

    name: str
    data: TrainingSet
    step: Step
    end: int
    checkpoint: Path
    ramp_ema: bool  # the teacher began with random heads, which it must forget quickly
    before_step: Callable[[int], None] = lambda number: None


def train(state: State, stage: Stage, batches: Iterator[list[Batch]], plan: Plan, logs: Path) -> str | None:
    """Go on from the state's step to the stage's end, or else say why not. Every rank calls it."""
    losses: dict[str, list[Tensor]] = defaultdict(list)
    counts: dict[str, list[Tensor]] = defaultdict(list)
    next_save = time.monotonic() + SECONDS_A_CHECKPOINT
    interval = 0.5 if sys.stderr.isatty() else 30
    bar = tqdm(
        range(state.step, stage.end), stage.name, plan.iterations, initial=state.step, unit=" steps",
        mininterval=interval, disable=not ranks.leads(),
    )  # fmt: skip
    with bar, event_log(logs, state.step + 1) if ranks.leads() else nullcontext() as log_window:
        for number, passes in zip(bar, batches, strict=False):
            stage.before_step(number)
            for log, figures in zip(
                (losses, counts), take_step(state, stage, passes, plan, number), strict=True
            ):
                for name, value in figures.items():
                    log[name].append(value)
            if (done := number + 1) % WINDOW and done < stage.end:
                continue
            state.history.append(window := Window(done, _drain(losses, state), _drain(counts, state)))
            state.sharing.follow_leader(state.album_tensors.values())  # which is all that a checkpoint holds
            _show(window, bar)
            if log_window:
                log_window(window, plan.rate(number))
            if why := trouble(state.history) or (
                not state.is_finite() and "the weights are no longer numbers"
            ):
                return f"Training stopped at step {done:,}: {why}."
            if ranks.leads() and ((now := time.monotonic()) >= next_save or done == stage.end):
                state.save(stage.checkpoint)
                next_save = now + max(SECONDS_A_CHECKPOINT, 30 * (time.monotonic() - now))
    return None


def take_step(
    state: State, stage: Stage, passes: Sequence[Batch], plan: Plan, number: int
) -> tuple[Figures, Figures]:
    """Learn from this rank's share of one batch. Gives its losses and its counts of boxes."""
    # Seeded by its number, a step is the same in a resumed run as in an unbroken one.
    torch.manual_seed(int(np.random.SeedSequence([plan.seed, number, ranks.rank()]).generate_state(1)[0]))
    losses: Figures = {}
    counts: Figures = {}
    for batch in passes:
        share = len(batch.pixels) * ranks.count() / plan.batch
        with state.sharing.a_pass(last=batch is passes[-1]):
            figures = stage.step(batch)
            (share * torch.stack(list(figures[0].values())).sum()).backward()
        for total, own in zip((losses, counts), figures, strict=True):
            total |= {name: total.get(name, 0) + share * value.detach() for name, value in own.items()}
    _update(state, plan, number, stage.ramp_ema)
    return losses, counts


def _update(state: State, plan: Plan, number: int, ramp_ema: bool) -> None:
    if plan.additions:
        torch.nn.utils.clip_grad_norm_(state.parameters, MOST_GRADIENT, foreach=True)
    state.optimiser.step(plan.rate(number))
    state.student.zero_grad()
    update_ema(state.teacher, state.student, min(plan.ema, number / (number + 10)) if ramp_ema else plan.ema)


def _drain(log: dict[str, list[Tensor]], state: State) -> dict[str, float]:
    """The means over steps and ranks."""
    return {name: state.sharing.mean(torch.stack(log.pop(name))).mean().item() for name in list(log)}


def _show(window: Window, bar: tqdm) -> None:
    teacher = f", online {window.online_share:.0%}" if window.boxes["online"] else ""
    bar.set_postfix_str(f"loss {window.loss:.3f}{teacher}", refresh=False)
