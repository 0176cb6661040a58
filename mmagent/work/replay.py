"""A conversation that notes each finished step, and takes noted ones from the journal.

To resume, the ordinary loop runs again from its start. Noted turns stand in for the model and noted results
for the tools, so the history, the image ids and the budgets come out as they were, and nothing is done twice.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from mmagent.agent import Agent, Chat
from mmagent.attempts.effort import Effort
from mmagent.errors import ServiceError
from mmagent.events import Event, Finished, Observed, TurnEnded
from mmagent.policy import Conversation, Message, Reply, Sampling
from mmagent.stop import Stop
from mmagent.tools.base import ToolContext
from mmagent.tools.toolbox import Toolbox
from mmagent.trajectory import Trajectory
from mmagent.types import Box, ImageSource, Resumption, ToolCall, ToolResult, Usage
from mmagent.utils.files import clean
from mmagent.work import wording
from mmagent.work.workspace import Workspace


@dataclass(frozen=True)
class _SavedImage:
    file: str
    parent: str | None
    box: Box | None


@dataclass(frozen=True)
class _Step:
    reply: Reply
    results: list[ToolResult] = field(default_factory=list)
    images: list[_SavedImage] = field(default_factory=list)
    """Those that its calls made."""


class JournalledChat:
    """With `writes_files`, each step is noted together with the state of the workspace."""

    def __init__(
        self, agent: Agent, workspace: Workspace, name: str, task_id: str, writes_files: bool
    ) -> None:
        self._workspace = workspace
        self._name = name
        self._writes_files = writes_files
        self._model = agent.policy.open()
        self._unread: list[Message] = []
        self._turns = 0
        self._rejected: set[int] = set()
        self._step = _Step(Reply(""))
        self._replaying = False
        self._state_lost = False
        toolbox = _Intercepted(agent.open_toolbox(), self._call)
        self._chat = Chat(agent, task_id, conversation=self, toolbox=toolbox)

    def ask(
        self,
        question: str,
        images: Sequence[ImageSource],
        stop: Stop,
        seed: int | None,
        watch: Callable[[Event], object] = lambda event: None,
    ) -> Trajectory:
        """Raises `Stopped` or `ServiceError` if it was cut short. That is no outcome: it can resume."""
        with closing(self._chat.stream(question, images, stop=stop, seed=seed)) as events:
            for event in events:
                if isinstance(event, Observed) and event.observation.results:
                    self._note(self._writes_files)
                elif isinstance(event, TurnEnded) and not event.step.calls:
                    self._note(False)
                if not self._replaying:
                    watch(event)
        assert isinstance(event, Finished)
        stop.check()
        if event.trajectory.stop_reason == "error":
            raise ServiceError(event.trajectory.error or "the model failed")
        return self._marked(event.trajectory)

    def reject(self, trajectory: Trajectory) -> Trajectory:
        """Note that a check refused the latest answer, so that training does not imitate it.

        Giving up is no mistake, although the checks fail then too.
        """
        if Effort.of(trajectory).claimed:
            self._rejected.add(len(trajectory.earlier))
        return self._marked(trajectory)

    def _marked(self, trajectory: Trajectory) -> Trajectory:
        numbered = enumerate(trajectory.earlier)
        earlier = tuple(replace(each, learn=number not in self._rejected) for number, each in numbered)
        return replace(trajectory, earlier=earlier, learn=len(earlier) not in self._rejected)

    def __enter__(self) -> "JournalledChat":
        return self

    def __exit__(self, *_: object) -> None:
        self._chat.close()

    # As the loop's `Conversation`

    def observe(self, message: Message) -> None:
        self._unread.append(message)

    def sample(self, sampling: Sampling, stop: Stop) -> Generator[str, None, Reply]:
        self._turns += 1
        noted = self._workspace.journal.recall(self._key, _Step)
        self._replaying = noted is not None
        if noted:
            self._tell([each for each in noted.reply.asides if isinstance(each, Resumption)])
            self.recite(noted.reply.text, stop)
            self._step = noted
            return noted.reply
        lost_files = self._workspace.lost if self._writes_files else ()
        notices = [Resumption(wording.resumed(lost_files))] if self._state_lost else []
        self._tell(notices)
        reply = yield from self._caught_up().sample(sampling, stop)
        reply = replace(reply, asides=(*notices, *reply.asides))
        self._step = _Step(replace(reply, text=clean(reply.text), alternatives=()))
        return reply

    def recite(self, text: str, stop: Stop) -> Reply:
        return self._caught_up().recite(text, stop)

    def fork(self) -> Conversation:
        return self._caught_up().fork()

    def close(self) -> None:
        self._model.close()

    @property
    def _key(self) -> str:
        return f"{self._name}, turn {self._turns}"

    def _tell(self, notices: Sequence[Resumption]) -> None:
        for each in notices:
            self._unread[-1] = self._unread[-1].with_note(each.notice)
            self._state_lost = False

    def _caught_up(self) -> Conversation:
        while self._unread:
            self._model.observe(self._unread.pop(0))
        return self._model

    def _call(self, toolbox: Toolbox, call: ToolCall, context: ToolContext) -> ToolResult:
        step, store = self._step, self._workspace.private / "images"
        if self._replaying:
            self._state_lost |= call.name == "python"
            while step.images:
                image = step.images.pop(0)
                context.images.add(store / image.file, image.parent, image.box)
            return step.results.pop(0)
        known = len(context.images)
        step.results.append(toolbox.call(call, context))
        for picture in list(context.images.values())[known:]:
            step.images.append(_SavedImage(picture.store(store).name, picture.parent, picture.box))
        return step.results[-1]

    def _note(self, with_files: bool) -> None:
        if not self._replaying:
            (self._workspace.commit if with_files else self._workspace.journal.note)(self._key, self._step)


class _Intercepted(Toolbox):
    def __init__(self, real: Toolbox, call: Callable[[Toolbox, ToolCall, ToolContext], ToolResult]) -> None:
        super().__init__(())
        self.specs = real.specs
        self._real = real
        self._call = call

    def call(self, call: ToolCall, context: ToolContext) -> ToolResult:
        return self._call(self._real, call, context)

    def expect(self, call: ToolCall, context: ToolContext) -> None:
        self._real.expect(call, context)

    def settle(self, usage: Usage) -> None:
        self._real.settle(usage)

    def close(self) -> None:
        self._real.close()
