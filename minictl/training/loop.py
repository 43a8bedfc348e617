"""The one training loop. What a step teaches is the caller's business."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from minictl.training.batches import Batch
from minictl.training.history import Window, trouble
from minictl.training.logs import event_log
from minictl.training.presets import Plan
from minictl.training.state import State
from minictl.training.teacher import update_ema

Figures = dict[str, Tensor]
Step = Callable[[Batch], tuple[Figures, Figures]]  # one pass, to its losses and its counts of boxes

WINDOW = 20  # steps between looks at the losses, each of which makes a GPU wait
SECONDS_A_CHECKPOINT = 60
MOST_GRADIENT = 35.0


class CollapseError(Exception):
    """Training went wrong. The checkpoint is from before it did."""


@dataclass(frozen=True)
class Stage:
    """A stretch of the plan's steps."""

    name: str
    step: Step
    end: int
    checkpoint: Path
    ramp_ema: bool  # the teacher began with random heads, which it must forget quickly
    before_step: Callable[[int], None] = lambda number: None


def train(state: State, stage: Stage, batches: Iterator[list[Batch]], plan: Plan, logs: Path) -> None:
    """Go on from the state's step to the stage's end."""
    losses: dict[str, list[Tensor]] = defaultdict(list)
    counts: dict[str, list[Tensor]] = defaultdict(list)
    next_save = time.monotonic() + SECONDS_A_CHECKPOINT
    interval = 0.5 if sys.stderr.isatty() else 30
    steps = range(state.step, stage.end)
    bar = tqdm(steps, stage.name, plan.iterations, initial=state.step, unit=" steps", mininterval=interval)
    with bar, event_log(logs, state.step + 1) as log_window:
        for number, passes in zip(bar, batches, strict=False):
            # Seeded by its number, a step is the same in a resumed run as in an unbroken one.
            torch.manual_seed(int(np.random.SeedSequence([plan.seed, number]).generate_state(1)[0]))
            stage.before_step(number)
            for batch in passes:
                share = len(batch.pixels) / plan.batch
                pass_losses, pass_counts = stage.step(batch)
                (share * torch.stack(list(pass_losses.values())).sum()).backward()
                for log, figures in ((losses, pass_losses), (counts, pass_counts)):
                    for name, value in figures.items():
                        log[name].append(share * value.detach())
            _update(state, plan, number, stage.ramp_ema)

            if (done := number + 1) % WINDOW and done < stage.end:
                continue
            window = Window(done, _drain(losses, done - state.step), _drain(counts, done - state.step))
            state.history.append(window)
            _show(window, bar)
            log_window(window, plan.rate(number))
            if why := trouble(state.history) or (
                not state.is_finite() and "the weights are no longer numbers"
            ):
                raise CollapseError(f"Training stopped at step {done:,}: {why}.")
            if (now := time.monotonic()) >= next_save or done == stage.end:
                state.save(stage.checkpoint)
                next_save = now + max(SECONDS_A_CHECKPOINT, 30 * (time.monotonic() - now))


def _update(state: State, plan: Plan, number: int, ramp_ema: bool) -> None:
    for group in state.optimiser.param_groups:
        group["lr"] = plan.rate(number) * group["share"]
    if plan.additions:
        torch.nn.utils.clip_grad_norm_(state.parameters, MOST_GRADIENT, foreach=True)
    state.optimiser.step()
    state.optimiser.zero_grad()
    update_ema(state.teacher, state.student, min(plan.ema, number / (number + 10)) if ramp_ema else plan.ema)


def _drain(log: dict[str, list[Tensor]], steps: int) -> dict[str, float]:
    return {name: torch.stack(log.pop(name)).sum().item() / steps for name in list(log)}


def _show(window: Window, bar: tqdm) -> None:
    teacher = f", online {window.online_share:.0%}" if window.boxes["online"] else ""
    bar.set_postfix_str(f"loss {window.loss:.3f}{teacher}", refresh=False)
