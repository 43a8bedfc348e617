"""All that is learnt from the shots, and the file that holds it."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from minictl.errors import MinictlError
from minictl.mining.lesson import METADATA, Lesson
from minictl.models.starter_head import StarterHead, Whitening


@dataclass(frozen=True)
class Prototypes:
    vectors: Tensor  # (C, D): Eq. 2, on the discriminator's whitened features
    whitening: Whitening
    head: StarterHead | None  # where the starter is the detector. The whitening is then one of its own

    def to_bytes(self, lesson: Lesson) -> bytes:
        learnt = (
            self.head.state_dict(prefix="head.")
            if self.head
            else self.whitening.state_dict(prefix="whitening.")
        )
        return safetensors.torch.save(
            {
                name: tensor.cpu().contiguous()
                for name, tensor in (learnt | {"prototypes": self.vectors}).items()
            },
            {METADATA: msgspec.json.encode(lesson).decode()},
        )

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "Prototypes":
        try:
            tensors = safetensors.torch.load(path.read_bytes())
            vectors = tensors.pop("prototypes").to(device)
            state = {name.partition(".")[2]: tensor for name, tensor in tensors.items()}
            if "whitening.mean" in tensors:
                whitening = Whitening(vectors.shape[1])
                whitening.load_state_dict(state)
                return cls(vectors, whitening.to(device), None)
            head = StarterHead.from_state(state).to(device)
            return cls(vectors, head.patch, head)
        except (SafetensorError, KeyError, RuntimeError) as error:
            raise MinictlError(
                f"{path} is damaged: {error}. Make it again with `minictl prototypes`."
            ) from None
