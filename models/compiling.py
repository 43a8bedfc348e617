"""Compiling a backbone, where a long run pays for it, so that nothing can go wrong but time."""

from collections.abc import Callable
from logging import getLogger

import torch
from torch import Tensor, nn

log = getLogger(__name__)

Forward = Callable[[Tensor], dict[str, Tensor]]

SEEN_FIRST = 20  # passes of one shape, before it is worth a minute of compiling
MOST_SHAPES = 4  # the teacher shares the student's code, of which torch keeps eight versions
TOLERANCE = 0.05  # of the features' norm: bf16 rounds in other places once kernels are fused


class CompiledWhereItPays:
    """Stands in for a module's `forward`. Each common shape is compiled, and checked against the original."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._plain = module, module.forward
        self._seen: dict[torch.Size, int] = {}
        self._compiled: dict[torch.Size, Forward] = {}
        self._failed = False
        module.forward = self

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        seen = self._seen[images.shape] = self._seen.get(images.shape, 0) + 1
        if seen == SEEN_FIRST and len(self._compiled) < MOST_SHAPES and not self._failed:
            log.info(f"Compiling the backbone for images of {images.shape[3]} x {images.shape[2]}.")
            try:
                self._compiled[images.shape] = self._tried(images)
            except Exception as error:  # a missing C compiler or Triton, an old card, a lack of memory
                self._failed, cause = True, str(error).strip().partition("\n")[0]
                log.warning(f"Compiling failed, so the work goes on without it, more slowly: {cause}")
        return self._compiled.get(images.shape, self._plain)(images)

    def _tried(self, images: Tensor) -> Forward:
        compiled: Forward = torch.compile(self._plain, dynamic=False)
        with torch.no_grad():
            expected = self._plain(images)
        features = compiled(images)
        for level, theirs in expected.items():
            if not (features[level] - theirs).float().norm() <= TOLERANCE * theirs.float().norm():
                raise ValueError("its features differ from the plain network's")
        if any(
            level.requires_grad for level in features.values()
        ):  # the backward pass is compiled at its first use
            learning = [parameter for parameter in self._module.parameters() if parameter.requires_grad]
            torch.autograd.grad(torch.stack([level.mean() for level in features.values()]).sum(), learning)
        return compiled
