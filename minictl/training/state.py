"""All that changes during training, and its checkpoint: one safetensors file."""

import copy
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from minictl.atomic import write_bytes
from minictl.training.album import Album
from minictl.training.history import Window
from minictl.training.optimiser import Optimiser
from minictl.training.presets import Plan
from minictl.training.sharing import Sharing


class State:
    """The student learns, and the teacher is its moving average, which is the model that is saved."""

    def __init__(
        self,
        student: nn.Module,
        body: nn.Module,
        plan: Plan,
        outputs: Collection[nn.Module] = (),
        album: Album | None = None,
    ) -> None:
        """`body` is the student's pretrained part, and `outputs` are the layers that give its predictions."""
        self.student, self.teacher = student, copy.deepcopy(student).requires_grad_(False)
        self.history: list[Window] = []
        self.album = album
        self.parameters = [parameter for parameter in student.parameters() if parameter.requires_grad]
        self.optimiser = Optimiser(self.parameters, body, outputs, plan)
        self.sharing = Sharing(student, self.teacher, self.parameters[0].device)
        self._networks = nn.ModuleDict({"student": self.student, "teacher": self.teacher})

    @property
    def step(self) -> int:
        return self.history[-1].step if self.history else 0

    @property
    def album_tensors(self) -> dict[str, Tensor]:
        """To read or to fill."""
        return self.album.state_dict(prefix="album.") if self.album else {}

    def is_finite(self) -> bool:
        return bool(nn.utils.get_total_norm(self.parameters).isfinite())

    def seconds_an_update(self) -> float:
        """What the optimiser's step takes, tried on a copy. Its first one pays for the moments' memory."""
        optimiser, weights = copy.deepcopy((self.optimiser, self.parameters))
        for weight in weights:
            weight.grad = weight.detach().clone()
        for _ in range(2):
            began = time.monotonic()
            optimiser.step(0)
            weights[-1].sum().item()  # waits for a GPU
        return time.monotonic() - began

    def save(self, path: Path) -> None:
        tensors = self._networks.state_dict() | self.album_tensors
        tensors |= {
            f"optimiser.{place}.{name}": value
            for place, values in enumerate(map(self.optimiser.moments, self.parameters))
            for name, value in values.items()
        }
        tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        write_bytes(
            path, safetensors.torch.save(tensors, {"history": msgspec.json.encode(self.history).decode()})
        )

    def restore(self, path: Path) -> bool:
        """Whether there was a whole checkpoint to go on from."""
        with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
            history = msgspec.json.decode(file.metadata()["history"], type=list[Window])
            self._networks.load_state_dict(
                {name: file.get_tensor(name) for name in self._networks.state_dict()}
            )
            for key in (key for key in file.keys() if key.startswith("optimiser.")):  # noqa: SIM118
                _, place, name = key.split(".")
                value, parameter = file.get_tensor(key), self.parameters[int(place)]
                # The fused optimiser needs its moments laid out in memory as the parameter is.
                like = torch.empty_like(parameter) if value.ndim else parameter.new_empty(())
                self.optimiser.moments(parameter)[name] = like.copy_(value)
            for name, tensor in self.album_tensors.items():
                tensor[...] = file.get_tensor(name) if name in file.keys() else 0  # noqa: SIM118
            self.history = history
            return True
        return False
