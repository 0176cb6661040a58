import os
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from mmagent.errors import UnavailableError
from mmagent.tools.base import ToolContext
from mmagent.tools.python import PythonTool


@contextmanager
def running_tool(temp, **options):
    """A tool whose folders lie in `temp`."""
    try:
        tool = PythonTool(**{"timeout": 120, **options})
    except UnavailableError as error:
        pytest.skip(str(error))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(temp))
        tool.warm()
    try:
        yield tool
    finally:
        tool.close()


class Episode:
    def __init__(self, session, context):
        self.session, self.context = session, context

    def __call__(self, code):
        return self.session({"code": code}, self.context)

    def text(self, code):
        result = self(code)
        assert not result.error, result.stderr
        return result.text

    def pictures(self, code):
        result = self(code)
        assert not result.error, result.stderr
        return [self.context.images[name].pixels for name in result.images]

    @property
    def folder(self):
        return Path(self.text("print(__import__('os').getcwd())"))


@contextmanager
def episode(tool, *images, **context):
    context = ToolContext(**context)
    for image in images:
        context.images.add(image)
    with tool.open() as session:
        yield Episode(session, context)


def processes_of(temp):
    """The living processes of sandboxes whose folders lie in `temp`. They all have their home there."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME", "").startswith(f"{temp}{os.sep}mmagent-python-"):
                found.append(process)
    return found


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
