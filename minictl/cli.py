"""The `minictl` command: the group, and how messages and errors reach the terminal."""

import errno
import gc
import io
import logging
import sys
from typing import Any

import click

from minictl import __version__, ranks
from minictl.commands.browse import browse
from minictl.commands.eval import evaluate
from minictl.commands.export import export
from minictl.commands.finetune import finetune
from minictl.commands.mine import mine
from minictl.commands.predict import predict
from minictl.commands.prototypes import prototypes
from minictl.commands.retrain import retrain
from minictl.commands.split import split
from minictl.commands.threshold import threshold
from minictl.commands.train import train
from minictl.errors import MinictlError, printable

INTERRUPTED = 130
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(printable(record.getMessage()), file=sys.stderr)  # above the progress bar, not through it


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, not of the alphabet

    def invoke(self, ctx: click.Context) -> Any:
        log = logging.getLogger("minictl")
        log.handlers, log.propagate = [_Messages()], False
        log.setLevel(logging.INFO if ranks.leads() else logging.WARNING)
        if not ranks.leads():
            sys.stdout = io.StringIO()  # the summary is printed once
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for names beyond the terminal's encoding
        gc.set_threshold(100_000)  # the usual 700 slows the import of torch and FiftyOne
        try:
            return super().invoke(ctx)
        except MinictlError as error:
            raise click.ClickException(printable(str(error))) from None
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly
            cure = " Free some space; the run's last result is intact." if error.errno in NO_ROOM else ""
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{where}{error.strerror or error}.{cure}")) from None
        except MemoryError:
            raise click.ClickException("Out of memory. The run's last result is intact.") from None
        except KeyboardInterrupt:
            click.echo("\nStopped. Run the same command to go on.", err=True)
            ctx.exit(INTERRUPTED)


@click.group(
    cls=_Commands,
    commands=[
        mine,
        browse,
        retrain,
        evaluate,
        predict,
        export,
        threshold,
        prototypes,
        train,
        finetune,
        split,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="minictl")
def main() -> None:
    """Find the unlabelled instances of new classes in your images, from a few example boxes.

    \b
      minictl mine --images base/ --shots novel.json
    """
