"""All that is learnt from the shots, and the file that holds it."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from minictl.errors import MinictlError
from minictl.mining.lesson import Lesson
from minictl.models.starter_head import StarterHead


@dataclass(frozen=True)
class Prototypes:
    vectors: Tensor  # (C, D): Eq. 2, on the discriminator's features as `head.patch` whitens them
    head: StarterHead

    def to_bytes(self, lesson: Lesson) -> bytes:
        tensors = {"prototypes": self.vectors} | self.head.state_dict(prefix="head.")
        return safetensors.torch.save(
            {name: tensor.cpu().contiguous() for name, tensor in tensors.items()},
            {"minictl.prototypes": msgspec.json.encode(lesson).decode()},
        )

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "Prototypes":
        try:
            tensors = safetensors.torch.load(path.read_bytes())
            vectors = tensors.pop("prototypes")
            head = StarterHead.from_state({name.removeprefix("head."): tensors[name] for name in tensors})
        except (SafetensorError, KeyError, RuntimeError) as error:
            raise MinictlError(
                f"{path} is damaged: {error}. Make it again with `minictl prototypes`."
            ) from None
        return cls(vectors.to(device), head.to(device))
