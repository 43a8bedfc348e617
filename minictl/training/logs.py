"""The history as TensorBoard reads it.

torch's `SummaryWriter` writes in a thread, where a full disk is a traceback and not an error to report.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from minictl.training.history import Window


@contextmanager
def event_log(folder: Path, first_step: int) -> Iterator[Callable[[Window, float], None]]:
    """Yields what logs a window and its learning rate. Older logs are void from `first_step` on."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"events.out.tfevents.{time.time_ns()}").open("wb") as file:

        def write(**fields: Any) -> None:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
            file.flush()

        def log(window: Window, rate: float) -> None:
            scalars = {
                "loss/total": window.loss,
                "learning rate": rate,
                "boxes/online share": window.online_share,
            }
            scalars |= {f"loss/{name}": value for name, value in window.losses.items()}
            scalars |= {f"boxes/{name}": value for name, value in window.boxes.items()}
            values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
            write(step=window.step, summary={"value": values})

        write(file_version="brain.Event:2")
        write(step=first_step, session_log={"status": SessionLog.START})
        yield log
