"""Peak memory and time to stream a data set, as its embedded images grow tenfold. Linux only."""

import argparse
import base64
import json
import multiprocessing
import random
import re
import tempfile
import time
from pathlib import Path

from mmagent.realx_bench.datasets import open_dataset

IMAGE_BYTES = 250_000
SIZES = (200, 2000)


def write(path: Path, n: int) -> None:
    noise = random.Random(0)
    images = (noise.randbytes(IMAGE_BYTES) for _ in range(n))
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        rows = [{"question": "q", "answer": "a", "image": {"bytes": image}} for image in images]
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=100)  # as `datasets` does for images
        return
    texts = (base64.b64encode(image).decode() for image in images)
    with path.open("w") as file:
        if path.suffix == ".tsv":
            file.write("question\tanswer\timage\n")
            file.writelines(f"q\ta\t{text}\n" for text in texts)
        else:
            for number, text in enumerate(texts):
                file.write(
                    ("," if number else "[") + json.dumps({"question": "q", "answer": "a", "image": text})
                )
            file.write("]")


def stream(path: Path) -> dict[str, float]:
    start = time.perf_counter()
    rows = sum(1 for _ in open_dataset(path))
    seconds = time.perf_counter() - start
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return {"rows": rows, "seconds": round(seconds, 2), "peak_mib": int(peak_kib) >> 10}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one object on one line")
    options = parser.parse_args()
    results: dict[str, list[dict[str, float]]] = {}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_process:
        for suffix in ("parquet", "tsv", "json"):
            for n in SIZES:
                with tempfile.TemporaryDirectory() as folder:
                    path = Path(folder, f"set.{suffix}")
                    fresh_process.apply(write, (path, n))
                    results.setdefault(suffix, []).append(fresh_process.apply(stream, (path,)))
    print(json.dumps(results, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
