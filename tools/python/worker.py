"""The process that runs one episode's code. Once it is confined, nothing in it is trusted."""

import contextlib
import os
import resource
import socket
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from mmagent.tools.python import linux, usage
from mmagent.tools.python.display import Display, warm_up_figures
from mmagent.tools.python.notebook import Notebook
from mmagent.tools.python.wire import HEADER, MIB, MODES, Config, Kind, Place, image_frame, read_image

_MAX_OPEN_FILES = 256


def warm_up(config: Config) -> None:
    """Do in the server whatever every worker would otherwise repeat."""
    Image.MAX_IMAGE_PIXELS = None  # the memory limit is the guard here
    np.random.seed()
    warm_up_figures()
    if config.method != "none":
        import landlockpy
        import seccompy

        from mmagent.tools.python import filesystem, syscalls

        landlockpy.supported()
        seccompy.supported()
        filesystem.readable_paths()
        syscalls.prepare(config)


def run(config: Config, place: Place, channel: int, handover: socket.socket) -> None:
    with handover:
        _limit(config)
        if config.method != "none":
            _confine(config, place, handover)
    os.chdir(place.folder)
    os.set_inheritable(channel, False)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = place.folder
    sys.argv = [""]
    sys.path.append(place.folder)
    np.random.seed()  # `random` reseeds itself after a fork; numpy does not
    _serve(socket.socket(fileno=channel))


def _limit(config: Config) -> None:
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_FSIZE: usage.largest_file(config),
        resource.RLIMIT_NOFILE: _MAX_OPEN_FILES,
    }
    if sys.platform == "linux":
        limits[resource.RLIMIT_AS] = usage.address_space() + config.memory_mib * MIB
        linux.die_with_parent()
        with contextlib.suppress(OSError):  # if the machine runs short, this goes before a training job
            Path("/proc/self/oom_score_adj").write_text("1000")
    for kind, wanted in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        value = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.setrlimit(kind, (value, value))


def _confine(config: Config, place: Place, handover: socket.socket) -> None:
    from mmagent.tools.python import filesystem, syscalls

    os.umask(0o077)
    if config.method == "landlock":
        filesystem.restrict_with_landlock(place, config.landlock_abi)
    else:
        filesystem.restrict_with_namespaces(place, Path(config.root))
    linux.drop_capabilities()
    syscalls.install(config, lambda listener: socket.send_fds(handover, [b"."], [listener]))


def _serve(channel: socket.socket) -> None:
    def send_image(image: Image.Image) -> None:
        if os.getpid() == worker:
            for part in image_frame(image):
                channel.sendall(part)

    worker = os.getpid()
    notebook = Notebook(Display(send_image))
    requests = channel.makefile("rb")
    channel.sendall(HEADER.pack(Kind.READY, 0, 0, 0))
    while header := requests.read(HEADER.size):
        kind, length, _, _ = HEADER.unpack(header)
        text = requests.read(length).decode(errors="surrogatepass")
        if kind == Kind.NAME:
            _, width, height, mode = HEADER.unpack(requests.read(HEADER.size))
            notebook.variables.setdefault(text, read_image(requests.read, MODES[mode], width, height))
            continue
        raised = notebook.run(text)
        if os.getpid() != worker:  # the code forked, and this copy has reached its end
            os._exit(raised)
        channel.sendall(HEADER.pack(Kind.DONE, raised, 0, 0))
