"""Keep the CPU's cores for the thread that runs the model."""

import ctypes
from collections.abc import Callable
from functools import cache

import torch

_SOFT_PAUSE = 1


def dismiss_workers() -> None:
    """End the calling thread's OpenMP workers. Its next parallel operation starts new ones.

    Each thread that uses torch gets workers of its own. Once there are more of them than cores, GNU OpenMP
    has them all sleep between operations, and waking them costs the engine a third of its time.
    """
    if pause := _gnu_openmp_pause():
        pause(_SOFT_PAUSE)


@cache
def _gnu_openmp_pause() -> Callable[[int], int] | None:
    try:
        runtime = ctypes.CDLL(torch._C.__file__)  # names are looked up in what it links, too
        # LLVM's and Intel's runtimes have the same function, but there it ends every thread's workers.
        return None if hasattr(runtime, "__kmpc_fork_call") else runtime.omp_pause_resource_all
    except (OSError, AttributeError):
        return None
