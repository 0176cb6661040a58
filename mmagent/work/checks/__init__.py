"""The kinds of check. They run outside the sandbox, on copies of the deliverables."""

from mmagent.work.checks.base import Check, Delivery
from mmagent.work.checks.files import FileCheck, JsonCheck
from mmagent.work.checks.function import FunctionCheck
from mmagent.work.checks.images import ImageCheck
from mmagent.work.checks.tables import TableCheck
from mmagent.work.checks.values import AnswerCheck, ValuesCheck

KINDS: dict[str, type[Check]] = {
    kind.kind: kind
    for kind in (FileCheck, TableCheck, JsonCheck, ValuesCheck, ImageCheck, AnswerCheck, FunctionCheck)
}

__all__ = ["KINDS", "Check", "Delivery"]
