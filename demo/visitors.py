"""Each browser tab's own state, and when it is let go."""

import secrets
import shutil
import threading
import time
from pathlib import Path

from mmagent.demo.conversation import Conversation
from mmagent.demo.run import Run
from mmagent.errors import MMAgentError
from mmagent.trajectory import Trajectory

MAX_VISITORS = 32
IDLE_SECONDS = 3600.0
# A phone drops its connection whenever its browser is out of sight, so leaving is not yet the end.
AWAY_SECONDS = 300.0


class Visitor:
    def __init__(self, root: Path) -> None:
        self.folder = root / secrets.token_hex(16)
        """For the files that this page shows. No other page can guess its name."""
        self.lock = threading.RLock()
        self.conversation: Conversation | None = None
        self.opened: Trajectory | None = None
        self.expires = time.monotonic() + IDLE_SECONDS

    @property
    def trajectory(self) -> Trajectory | None:
        return conversation.trajectory if (conversation := self.conversation) else self.opened

    @property
    def runs(self) -> list[Run]:
        return conversation.runs if (conversation := self.conversation) else []

    @property
    def busy(self) -> bool:
        return not all(run.over.is_set() for run in self.runs)

    def stop(self) -> None:
        for run in self.runs:
            run.stop.cancel()

    def clear(self) -> None:
        """Free the sandbox, the model's cache and the files."""
        with self.lock:
            conversation, self.conversation, self.opened = self.conversation, None, None
            if conversation:
                conversation.close()
            shutil.rmtree(self.folder, ignore_errors=True)


class Visitors:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._by_session: dict[str, Visitor] = {}

    def get(self, session: str) -> Visitor:
        """When the demo is full, a newcomer takes the place of whoever would expire first."""
        displaced = None
        with self._lock:
            if session not in self._by_session and len(self._by_session) >= MAX_VISITORS:
                idle = [(each.expires, key) for key, each in self._by_session.items() if not each.busy]
                if not idle:
                    raise MMAgentError(f"the demo is answering {MAX_VISITORS} people. Try again in a moment")
                displaced = self._by_session.pop(min(idle)[1])
            visitor = self._by_session.setdefault(session, Visitor(self._root))
            visitor.expires = time.monotonic() + IDLE_SECONDS
        if displaced:
            displaced.clear()
        return visitor

    def find(self, session: str) -> Visitor | None:
        return self._by_session.get(session)

    def leave(self, session: str) -> None:
        if visitor := self.find(session):
            visitor.stop()
            visitor.expires = time.monotonic() + AWAY_SECONDS

    def sweep(self, everyone: bool = False) -> None:
        """Let go of those whose time is up."""
        with self._lock:
            now = time.monotonic()
            over = [
                key for key, v in self._by_session.items() if everyone or (v.expires < now and not v.busy)
            ]
            gone = [self._by_session.pop(key) for key in over]
        for visitor in gone:
            visitor.stop()
        for visitor in gone:
            visitor.clear()
