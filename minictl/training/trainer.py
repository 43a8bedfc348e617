"""What every rank does in any training: going through its stages from the checkpoint."""

import time
from abc import ABC, abstractmethod
from copy import deepcopy
from functools import cached_property
from logging import getLogger
from pathlib import Path

import torch
from tqdm import tqdm

from minictl import ranks
from minictl.errors import MinictlError
from minictl.models.device import choose_device
from minictl.run import Run
from minictl.training.batches import batches
from minictl.training.examples import TrainingSet
from minictl.training.loop import Stage, train
from minictl.training.presets import Plan
from minictl.training.request import Request
from minictl.training.state import State

log = getLogger(__name__)


class Trainer(ABC):
    plan: Plan
    per_pass: int
    key: str  # a hash of all that the result depends on
    shared_key: str  # likewise of the first stage, whose checkpoint is kept for trainings that differ later
    logs: Path
    state: State

    def __init__(self, run: Run, request: Request, data: TrainingSet) -> None:
        self.run, self.request, self.data = run, request, data
        self.device = choose_device(request.device)

    def __reduce__(self) -> tuple[type[Trainer], tuple[Run, Request, TrainingSet]]:
        """Another rank builds its own networks."""
        return type(self), (self.run, self.request, self.data)

    @abstractmethod
    def set_up(self) -> None:
        """Make the `state`, on the device. Every rank must call it."""

    @abstractmethod
    def announce(self) -> None: ...

    @cached_property
    @abstractmethod
    def stages(self) -> list[Stage]: ...

    def train(self) -> str | None:
        """Afterwards the teacher is the model: after a collapse the last good one, and this says why."""
        ranks.refuse_unseen(self.run.folder)
        self.set_up()
        if self._restore_latest():
            log.info(f"Going on from step {self.state.step:,}.")
        self.announce()
        try:
            self._forecast()
            for stage in (stage for stage in self.stages if stage.end > self.state.step):
                stream = batches(stage.data, self.plan, self.state.step, self.per_pass, self.device)
                if trouble := train(self.state, stage, stream, self.plan, self.logs):
                    self.state.history = []
                    self._restore_latest()
                    return trouble
        except torch.OutOfMemoryError:
            cure = f"--images-per-pass {self.per_pass // 2}" if self.per_pass > 1 else "a smaller --scale"
            raise MinictlError(
                f"{self.device} ran out of memory with {self.per_pass} image(s) a pass. Try {cure}."
            ) from None
        return None

    @property
    def checkpoint(self) -> Path:
        return self.run.checkpoints / f"last-{self.key}.safetensors"

    @property
    def shared_checkpoint(self) -> Path:
        return self.run.checkpoints / f"warm-up-{self.shared_key}.safetensors"

    def _restore_latest(self) -> bool:
        return any(self.state.restore(stage.checkpoint) for stage in reversed(self.stages))

    def _forecast(self) -> None:
        """Time a pass of each kind, which changes no weight. The first of all pays for the set-up.

        A step's images count too: they can take as long to load as a GPU takes to learn from them.
        """
        done, album = self.state.step, deepcopy(self.state.album_tensors)
        seconds = self.state.seconds_an_update() * (self.plan.iterations - done)
        for index, stage in enumerate(stage for stage in self.stages if stage.end > done):
            began, stream = time.monotonic(), batches(stage.data, self.plan, 0, self.per_pass, self.device)
            batch, loading = next(stream)[0], time.monotonic() - began
            for _ in range(1 if index else 2):
                began = time.monotonic()
                torch.stack(list(stage.step(batch)[0].values())).sum().backward()
                self.state.is_finite()  # waits for a GPU
                self.state.student.zero_grad()
            passes = self.plan.batch / ranks.count() / len(batch.pixels)
            seconds += (loading + (time.monotonic() - began) * passes) * (stage.end - done)
            done = stage.end
        for name, tensor in self.state.album_tensors.items():
            tensor.copy_(album[name])
        log.info(
            f"Expected time: about {tqdm.format_interval(seconds)}. "
            "Stop at any time: the same command goes on from its last checkpoint."
        )
