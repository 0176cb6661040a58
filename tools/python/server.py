"""The warm server. It imports the libraries once and forks a warden for each worker; it runs no cell."""

import contextlib
import gc
import json
import os
import select
import signal
import socket
import sys
from pathlib import Path
from typing import NoReturn

from mmagent.tools.python.folders import remove_folder
from mmagent.tools.python.wire import PLACE_BYTES, Config, Place

_PARENT_CHECK_SECONDS = 0.5


def serve(descriptor: int, settings: str) -> NoReturn:
    """Fork on request until the agent's process closes the socket or dies, then leave nothing behind."""
    parent = os.getppid()
    config = Config(**json.loads(settings))
    requests = socket.socket(fileno=descriptor)
    # Wardens watch this pipe, which closes even if the server is killed.
    lifeline, held_end = os.pipe()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, _leave)
    Path(config.root).mkdir(mode=0o700)
    try:
        from mmagent.tools.python import warden, worker

        worker.warm_up(config)
        gc.collect()
        gc.freeze()  # or each worker's collector would copy every page of the heap
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        poller = select.poll()
        poller.register(requests, select.POLLIN)
        # A fork of the agent's process can keep the socket open, and a cleaner can empty the temp folder.
        while os.getppid() == parent and Path(config.root).exists():
            if not poller.poll(_PARENT_CHECK_SECONDS * 1000):
                continue
            place, descriptors, _, _ = socket.recv_fds(requests, PLACE_BYTES, 4)
            if not place:
                break
            with contextlib.suppress(BlockingIOError):  # only this request fails
                if os.fork() == 0:
                    requests.close()
                    os.close(held_end)
                    warden.run(config, Place(**json.loads(place)), lifeline, *descriptors)
            for received in descriptors:
                os.close(received)
    except SystemExit:
        pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.close(held_end)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        remove_folder(Path(config.root))
    os._exit(0)


def _leave(*_: object) -> NoReturn:
    sys.exit()
