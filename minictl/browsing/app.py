"""Serving a gallery in the FiftyOne App, on loopback only."""

import asyncio
import os
import socket
import threading
import time
import webbrowser
from contextlib import suppress
from logging import getLogger

from minictl import defaults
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
    """Until Ctrl-C. The server is a thread: a `fiftyone.Session` would take five seconds more to start it."""
    os.environ["FIFTYONE_SERVER"] = "1"
    from fiftyone.core.session.events import Refresh
    from fiftyone.core.state import StateDescription, build_color_scheme
    from fiftyone.server.events import dispatch_event, get_state
    from fiftyone.server.events.state import set_state

    dataset, copies = gallery.dataset, gallery.subject.copies
    view = dataset.exclude_fields(copies) if copies else None
    set_state(StateDescription(dataset=dataset, view=view, color_scheme=build_color_scheme(dataset=dataset)))
    loop, url = _start_server(port), f"http://{LOOPBACK}:{port}"
    with suppress(KeyboardInterrupt):
        log.info(f"The App is at {url}\n{gallery.subject.advice}\nPress Ctrl-C to stop.")
        if browser:
            webbrowser.open(url)
        while True:
            time.sleep(SECONDS_A_LOOK)
            if keep_up(gallery):
                log.info("The files have changed, and the App now shows them.")
                asyncio.run_coroutine_threadsafe(dispatch_event(None, Refresh(state=get_state())), loop)


def _start_server(port: int) -> asyncio.AbstractEventLoop:
    from fiftyone.server.app import app
    from fiftyone.server.events import set_port
    from hypercorn.asyncio import serve
    from hypercorn.config import Config

    set_port(port)
    config, loop = Config.from_mapping(bind=f"{LOOPBACK}:{port}", loglevel="ERROR"), asyncio.new_event_loop()
    server = serve(app, config, shutdown_trigger=asyncio.Event().wait)
    thread = threading.Thread(target=loop.run_until_complete, args=[server], daemon=True)
    thread.start()
    while thread.is_alive():
        with suppress(OSError), socket.create_connection((LOOPBACK, port)):
            return loop
        time.sleep(0.05)
    raise MinictlError(f"The App could not start on port {port}. Give another --port.")


def keep_up(gallery: Gallery) -> bool:
    """A full disk or a half-edited file must not close the App: the tags stay in it, and are tried again."""
    try:
        changed, gallery.trouble = gallery.follow(), None
    except (MinictlError, OSError) as error:
        if gallery.trouble != (trouble := str(getattr(error, "strerror", None) or error)):
            log.warning(f"Not saved yet: {trouble}")
        changed, gallery.trouble = False, trouble
    return changed
