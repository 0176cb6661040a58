from mmagent.policy import Reply
from mmagent.scoring import Judge, Scorer
from mmagent.types import Task

RIGHT, WRONG, UNDECIDED = "right", "wrong", "undecided"


class ScriptedJudge:
    """A policy that gives `replies` in turn, and then the last one for ever."""

    def __init__(self, *replies, name="scripted"):
        self.replies = list(replies)
        self.prompts = []
        self.fingerprint = {"name": name, "backend": "scripted"}

    def open(self):
        return self

    def observe(self, message):
        self.prompts.append(message.parts[0])

    def sample(self, sampling, stop):
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        yield ""
        return reply if isinstance(reply, Reply) else Reply(reply)

    def close(self):
        pass


def outcome(reference, prediction, question="What is it?", choices=None):
    """Undecided means that the judge was asked."""
    answers = (reference,) if isinstance(reference, str) else reference
    task = Task(question, answers=answers, choices=choices or {})
    score = Scorer(Judge(ScriptedJudge("VERDICT: CORRECT"))).score(task, prediction)
    return UNDECIDED if "judge" in score.parts else RIGHT if score.value else WRONG
