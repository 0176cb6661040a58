import subprocess
import sys

import pytest

PROGRAM = """
import os, time, torch
from mmagent.backends.local.threads import dismiss_workers

torch.set_num_threads(3)
count = lambda: len(os.listdir("/proc/self/task"))
before = torch.ones(1 << 20).sum()
working = count()
dismiss_workers()
while count() == working:
    time.sleep(0.01)
assert torch.ones(1 << 20).sum() == before
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux wheels use GNU OpenMP")
def test_dismissed_workers_end_and_the_thread_still_computes():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, timeout=120)
