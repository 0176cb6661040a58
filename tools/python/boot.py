"""The server's entry point: `python -I boot.py SOCKET CONFIG LIBRARY_FOLDER...`."""

import sys
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    sys.path += [folder for folder in sys.argv[3:] if folder not in sys.path]
    # Empty parent packages keep the rest of mmagent out of the server, and work however it was installed.
    for name in ("mmagent", "mmagent.tools", "mmagent.tools.python"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = []
    sys.modules["mmagent.tools.python"].__path__ = [str(Path(__file__).parent)]

    from mmagent.tools.python.server import serve

    serve(int(sys.argv[1]), sys.argv[2])
