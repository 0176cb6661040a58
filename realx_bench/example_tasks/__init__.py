"""Example tasks for `mmagent work`, drawn with the practice set's generator so that their truth is exact."""

from mmagent.realx_bench.example_tasks.making import KINDS, write_examples

__all__ = ["KINDS", "write_examples"]
