"""Evaluation: data sets, resumable runs, reports and comparisons."""

from mmagent.realx_bench.comparison import compare
from mmagent.realx_bench.datasets import open_dataset
from mmagent.realx_bench.records import Record
from mmagent.realx_bench.run import Run
from mmagent.realx_bench.runner import evaluate, rejudge
from mmagent.realx_bench.summary import Summary, summarize

__all__ = ["Record", "Run", "Summary", "compare", "evaluate", "open_dataset", "rejudge", "summarize"]
