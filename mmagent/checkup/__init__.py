"""Try each part that an agent with these settings would use."""

from mmagent.checkup.findings import Finding
from mmagent.checkup.rounds import Checkup

__all__ = ["Checkup", "Finding"]
