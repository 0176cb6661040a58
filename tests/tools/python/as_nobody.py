"""For root: `python as_nobody.py FOLDER COMMAND...` runs a command as an ordinary user who owns FOLDER.

Python or the checkout may lie below a folder that only root can enter. Such a folder is covered by an open
one, in a mount namespace that ends with the command, so the machine's permissions never change.
"""

import os
import sys
from pathlib import Path

from mmagent.tools.python import linux

NOBODY = 65534
NO_NAMESPACE = 77

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    os.chown(folder, NOBODY, NOBODY)
    os.umask(0o022)
    needed = sorted({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path.cwd(), folder)})
    if closed := {above for path in needed for above in path.parents if not above.stat().st_mode & 0o001}:
        try:
            linux.unshare(linux.CLONE_NEWNS)
        except PermissionError:
            sys.exit(NO_NAMESPACE)
        linux.mount("none", "/", linux.MS_REC | linux.MS_PRIVATE)
        sources = {path: os.open(path, os.O_PATH) for path in needed if closed & set(path.parents)}
        for above in closed:
            if closed.isdisjoint(above.parents):
                linux.mount("tmpfs", above, kind="tmpfs")
        for path, source in sources.items():
            path.mkdir(parents=True, exist_ok=True)
            linux.mount(f"/proc/self/fd/{source}", path, linux.MS_BIND)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.execve(sys.argv[2], sys.argv[2:], {"PATH": os.defpath, "HOME": str(folder), "TMPDIR": str(folder)})
