"""Serving a gallery in the FiftyOne App, on loopback only."""

import socket
import time
import webbrowser
from logging import getLogger

from minictl import defaults
from minictl.browsing.database import fiftyone
from minictl.browsing.gallery import Gallery
from minictl.errors import MinictlError

log = getLogger(__name__)

LOOPBACK = "127.0.0.1"
SECONDS_A_LOOK = 0.5


def free_port(wanted: int | None) -> int:
    """FiftyOne would wait a minute on a busy port, or take over another App that it finds there."""
    if wanted is not None and not 0 < wanted < 65536:
        raise MinictlError(f"--port is {wanted}. Give a number from 1 to 65535.")
    for port in [wanted] if wanted else range(defaults.PORT, defaults.PORT + 50):
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError as error:
            cause = error.strerror
        else:
            return port
    raise MinictlError(f"Port {port} cannot be used: {cause}. Give another --port.")


def serve(gallery: Gallery, port: int, *, browser: bool) -> None:
    """Until Ctrl-C."""
    session = fiftyone().Session(gallery.dataset, port=port, address=LOOPBACK, remote=True)
    try:
        url = f"http://{LOOPBACK}:{port}"
        log.info(f"The App is at {url}\n{gallery.subject.advice}\nPress Ctrl-C to stop.")
        if browser:
            webbrowser.open(url)
        while True:
            time.sleep(SECONDS_A_LOOK)
            if keep_up(gallery):
                log.info("The files have changed, and the App now shows them.")
                session.refresh()
    except KeyboardInterrupt:
        pass
    finally:
        gallery.save()
        session._disable_wait_warning = True
        session.close()


def keep_up(gallery: Gallery) -> bool:
    """A full disk or a half-edited file must not close the App: the tags stay in it, and are tried again."""
    try:
        changed, gallery.trouble = gallery.follow(), None
    except (MinictlError, OSError) as error:
        if gallery.trouble != (trouble := str(getattr(error, "strerror", None) or error)):
            log.warning(f"Not saved yet: {trouble}")
        changed, gallery.trouble = False, trouble
    return changed
