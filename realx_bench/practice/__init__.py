"""The practice set: seeded, offline questions in RealX's schema, and an expert that solves them."""

from mmagent.realx_bench.practice.expert import expert_agent, slip_steps
from mmagent.realx_bench.practice.folder import synthesize
from mmagent.realx_bench.practice.truth import FAMILY_TOOLS

__all__ = ["FAMILY_TOOLS", "expert_agent", "slip_steps", "synthesize"]
