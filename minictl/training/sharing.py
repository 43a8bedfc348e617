"""One student on several ranks, through DistributedDataParallel. With one rank, all of this does nothing."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from minictl import ranks


class Sharing:
    def __init__(self, student: nn.Module, teacher: nn.Module, device: torch.device) -> None:
        """Called on every rank, which all begin with rank 0's weights."""
        self.student = student
        self._group: Any = None
        if ranks.count() == 1:
            return
        self._group = distributed.new_group(backend="nccl" if device.type == "cuda" else "gloo")
        self.follow_leader(teacher.parameters())
        # The buffers are those of frozen BatchNorm, and never change.
        self.student = DistributedDataParallel(student, process_group=self._group, broadcast_buffers=False)

    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        """Each becomes what it is on rank 0."""
        for tensor in tensors if self._group else ():
            shared = tensor.detach().contiguous()
            distributed.broadcast(shared, src=0, group=self._group)
            tensor.copy_(shared)

    def a_pass(self, last: bool) -> AbstractContextManager[Any]:
        """The ranks' gradients are averaged in the last pass of a step only."""
        shared = isinstance(self.student, DistributedDataParallel) and not last
        return self.student.no_sync() if shared else nullcontext()  # type: ignore[operator]

    def mean(self, values: Tensor) -> Tensor:
        if self._group:
            distributed.all_reduce(values, group=self._group)
        return values / ranks.count()
