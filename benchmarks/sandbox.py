"""The Python tool against a new Jupyter kernel, and its isolation and leaks under load.

    python benchmarks/sandbox.py [--json]

Needs ipykernel and psutil. Exits with 1 if an episode saw another's state or anything leaked.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
from jupyter_client.manager import start_new_kernel
from PIL import Image
from rich.console import Console
from rich.progress import track

from mmagent.tools.base import ToolContext
from mmagent.tools.python import PythonTool
from mmagent.types import ToolResult

FIGURE = "plt.imshow(image_1.crop((100, 100, 500, 400)))\nplt.axis('off')\nplt.show()"
ENDINGS = ("image_1", "1 / 0", "os._exit(1)", "os.system('sleep 600 &')", "os.makedirs('a/b')")


@contextmanager
def episode(tool: PythonTool, image: Image.Image) -> Iterator[Callable[[str], ToolResult]]:
    context = ToolContext()
    context.images.add(image)
    with tool.open() as session:
        yield lambda code: session({"code": code}, context)


def noise(width: int, height: int) -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def progress(count: int, description: str) -> Iterator[int]:
    return iter(track(range(count), description, console=Console(stderr=True)))


def our_first_figure(tool: PythonTool, image: Image.Image) -> float:
    start = time.perf_counter()
    with episode(tool, image) as run:
        result = run(FIGURE)
        seconds = time.perf_counter() - start
    if len(result.images) != 1:
        raise RuntimeError(f"the sandbox showed no figure: {result.stderr}")
    return seconds


def jupyter_first_figure(image_file: Path) -> float:
    """The kernel imports only what the figure needs, and reads an uncompressed file."""
    setup = f"import matplotlib.pyplot as plt, PIL.Image\nimage_1 = PIL.Image.open({str(image_file)!r})\n"
    start = time.perf_counter()
    manager, client = start_new_kernel(startup_timeout=300, stderr=subprocess.DEVNULL)
    try:
        client.execute(setup + FIGURE)
        while "image/png" not in (content := client.get_iopub_msg(timeout=300)["content"]).get("data", {}):
            if "evalue" in content:
                raise RuntimeError(f"the kernel showed no figure: {content['evalue']}")
        return time.perf_counter() - start
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def measure_speed(tool: PythonTool, scratch: Path, repeats: int) -> dict[str, float]:
    image, image_file = noise(1024, 768), scratch / "image.bmp"
    image.save(image_file)
    jupyter_first_figure(image_file)  # fills the disk and font caches
    cold = our_first_figure(tool, image)
    pairs = [
        (our_first_figure(tool, image), jupyter_first_figure(image_file))
        for _ in progress(repeats, "First figure")
    ]
    ours, jupyter = (statistics.median(seconds) for seconds in zip(*pairs, strict=True))
    photo = noise(4000, 3000)
    with episode(tool, image) as run:
        run("x = 0")
        start = time.perf_counter()
        for _ in range(100):
            run("x += 1")
        later_call = (time.perf_counter() - start) / 100
    return {
        "first_figure_speedup": jupyter / ours,
        "first_figure_seconds": ours,
        "jupyter_first_figure_seconds": jupyter,
        "cold_server_first_figure_seconds": cold,
        "first_figure_12_megapixel_seconds": statistics.median(
            our_first_figure(tool, photo) for _ in range(3)
        ),
        "later_call_seconds": later_call,
    }


def measure_isolation(tool: PythonTool, count: int) -> dict[str, float]:
    """All episodes are alive at once. Each must see only its own variable, module state, image and file."""
    memory: list[int] = []
    together = threading.Barrier(count, lambda: memory.append(sandbox_memory()), timeout=600)

    def play(number: int) -> tuple[bool, str]:
        with episode(tool, noise(number, 1)) as run:
            run(f"import os\nx = np.mine = {number}\nopen('{number}', 'w').close()")
            together.wait()
            seen = run("print(x, np.mine, image_1.width, *os.listdir())").text
            return seen.split() == [str(number)] * 4, run("np.random.rand()").text

    idle = sandbox_memory()
    with ThreadPoolExecutor(count) as pool:
        isolated, draws = zip(*pool.map(play, range(1, count + 1)), strict=True)
    return {
        "concurrent_episodes": count,
        "isolated_episodes": sum(isolated),
        "distinct_random_draws": len(set(draws)),
        "server_mib": idle / 2**20,
        "mib_per_episode": (memory[0] - idle) / count / 2**20,
    }


def measure_leaks(tool: PythonTool, temp: Path, count: int) -> dict[str, float]:
    """Episodes end in turn with an image, an error, a crash, a stray process and a tree of folders."""

    def holdings() -> tuple[int, int, int]:
        time.sleep(1)  # the last warden is still exiting
        processes = sandbox_processes()
        descriptors = sum(process.num_fds() for process in [psutil.Process(), *processes])
        return len(processes), descriptors, len(list(temp.glob("mmagent-python-*/**/*")))

    image, before, start = noise(64, 64), holdings(), time.perf_counter()
    for number in progress(count, "Episodes in a row"):
        with episode(tool, image) as run:
            result = run(
                f"import os\nopen('file', 'w').close()\nprint('ran')\n{ENDINGS[number % len(ENDINGS)]}"
            )
        if not result.text.startswith("ran"):
            raise RuntimeError(f"episode {number} did not run: {result.stderr}")
    seconds = time.perf_counter() - start
    processes, descriptors, files = (now - then for now, then in zip(holdings(), before, strict=True))
    return {
        "episodes_in_a_row": count,
        "episodes_per_second": count / seconds,
        "leaked_processes": processes,
        "leaked_descriptors": descriptors,
        "leaked_files": files,
    }


def sandbox_processes() -> list[psutil.Process]:
    """Found by their home folder, since a leaked process would no longer be our descendant."""
    home = str(Path(tempfile.gettempdir(), "mmagent-python-"))
    everyone = psutil.process_iter(["environ"])
    return [
        process for process in everyone if (process.info["environ"] or {}).get("HOME", "").startswith(home)
    ]


def sandbox_memory() -> int:
    return sum(process.memory_full_info().pss for process in sandbox_processes())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--repeats", type=int, default=7, help="first figures to time on each side")
    parser.add_argument("--concurrent", type=int, default=64)
    parser.add_argument("--in-a-row", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, closing(PythonTool(timeout=300)) as tool:
        temp = Path(name).resolve()
        tempfile.tempdir = os.environ["IPYTHONDIR"] = str(temp)
        figures = measure_speed(tool, temp, options.repeats)
        figures |= measure_isolation(tool, options.concurrent)
        figures |= measure_leaks(tool, temp, options.in_a_row)
    report = {"confinement": tool.confinement} | {key: round(value, 4) for key, value in figures.items()}
    print(json.dumps(report) if options.json else "\n".join(f"{key:36}{report[key]}" for key in report))
    isolated = figures["isolated_episodes"] == figures["distinct_random_draws"] == options.concurrent
    return int(not isolated or any(figures[key] > 0 for key in figures if key.startswith("leaked")))


if __name__ == "__main__":
    sys.exit(main())
