"""Keep freed memory in the process, since a pass on a CPU soon needs the same amount again."""

import ctypes
import platform

# The options of glibc's `mallopt`.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8


def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory, for the whole process. Other systems are left alone.

    By default it returns a pass's tensors to the system, and the next pass takes a fault for every page.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, 32 << 20)  # larger blocks still go back at once
    mallopt(_TRIM_THRESHOLD, 1 << 30)
    mallopt(_ARENA_MAX, 1)  # or each thread keeps what it freed, where no other can use it
    mallopt(_TOP_PAD, 64 << 20)  # the size of a thread's heap, which is otherwise dropped whenever it empties
