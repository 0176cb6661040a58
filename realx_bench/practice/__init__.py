"""The practice set: seeded, offline questions in RealX's schema, and an expert that solves them."""

from mmagent.realx_bench.practice.expert import expert_agent, slip_steps
from mmagent.realx_bench.practice.folder import synthesize

__all__ = ["expert_agent", "slip_steps", "synthesize"]
