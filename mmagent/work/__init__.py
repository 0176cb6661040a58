"""Work that delivers files, and the checks that say whether it was done."""

from mmagent.work.checks import Delivery
from mmagent.work.runner import run_task
from mmagent.work.task import WorkTask, load_task
from mmagent.work.verdict import Verdict

__all__ = ["Delivery", "Verdict", "WorkTask", "load_task", "run_task"]
