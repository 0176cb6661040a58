"""Copying deliverables out of a workspace, so that no check opens a file that code has left there."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from mmagent.work.checks.base import Unfit, shown

MAX_FILES = 10_000
MAX_PATH_BYTES = 512


def collect(workspace: Path, names: Iterable[str], out: Path, max_bytes: int) -> dict[str, str]:
    """Make `out` hold the deliverables. Returns why each of those that it lacks was refused.

    No code runs meanwhile, so what is looked at is what is copied.
    """
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    refused = {}
    for name in names:
        try:
            files = dict(_files_of(workspace, name))
            if not files:
                raise Unfit("it is empty")
            if sum(files.values()) > max_bytes:
                raise Unfit(f"it is larger than the limit of {max_bytes / (1 << 20):g} MiB")
            for file in files:
                (copy := out / file.relative_to(workspace)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        except Unfit as problem:
            refused[name] = str(problem)
        except (FileNotFoundError, NotADirectoryError):
            refused[name] = "it is missing"
        except OSError as error:
            if error.filename2 or not str(error.filename).startswith(f"{workspace}{os.sep}"):
                raise  # such as a full disk, which is not the model's doing
            refused[name] = f"it cannot be read ({error.strerror})"
    return refused


def _files_of(workspace: Path, name: str) -> Iterator[tuple[Path, int]]:
    """Each with its size."""
    path = workspace / name
    if any((workspace / parent).is_symlink() for parent in PurePosixPath(name).parents[:-1]):
        raise Unfit("its folder is a link")
    pending, seen = [path], 0
    while pending:
        status = (entry := pending.pop()).lstat()
        subject = "it" if entry == path else shown(str(entry.relative_to(workspace)))
        if (seen := seen + 1) > MAX_FILES:
            raise Unfit(f"it holds more than {MAX_FILES:,} files")
        if len(os.fsencode(entry.relative_to(workspace))) > MAX_PATH_BYTES:
            raise Unfit(f"{subject} has a path of more than {MAX_PATH_BYTES} bytes")
        if stat.S_ISLNK(status.st_mode):
            raise Unfit(f"{subject} is a link; write the content itself")
        if not entry.name.isprintable():
            raise Unfit(f"{subject} has a name that cannot be shown")
        if stat.S_ISDIR(status.st_mode) and name.endswith("/"):
            pending += entry.iterdir()
        elif entry == path and name.endswith("/"):
            raise Unfit("it is not a folder")
        elif stat.S_ISREG(status.st_mode):
            yield entry, status.st_size
        else:
            raise Unfit(f"{subject} is not a plain file")
