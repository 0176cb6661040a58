"""Sample from an endpoint, retrying what is transient and adapting to what it refuses."""

import copy
import logging
import random
import time
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from mmagent.backends.endpoint.client import Client, EndpointError
from mmagent.backends.endpoint.history import History
from mmagent.backends.endpoint.quirks import Quirks
from mmagent.backends.endpoint.turn import StreamedTurn
from mmagent.errors import InputError
from mmagent.policy import ContextFullError, Message, Reply, Sampling
from mmagent.stop import Stop, Stopped

log = logging.getLogger(__name__)

BACK_OFF_SECONDS = (0.5, 1.0, 2.0, 4.0)
LONGEST_WAIT_SECONDS = 60.0
STALL_SECONDS = 10.0

# Chat endpoints cannot be made to go on from an empty thought, so they are asked.
_NO_THOUGHT = Message("user", ["For this reply only, do not think or explain first."], from_user=False)


class EndpointPolicy:
    def __init__(self, base_url: str, model: str | None = None, api_key: str | None = None) -> None:
        """With no `model`, ask the server for its only one."""
        self.client = Client(base_url, api_key)
        self.quirks = Quirks()
        served = {"id": model} if model else self._only_model()
        self.name = str(served["id"])
        # vLLM's `root` is the checkpoint behind an alias.
        self.description = f"{self.name} {served.get('root') or ''}".strip()

    @property
    def fingerprint(self) -> Mapping[str, Any]:
        return {"name": self.name, "backend": "endpoint", "address": self.client.address}

    def open(self) -> "_Conversation":
        return _Conversation(self)

    def close(self) -> None:
        self.client.close()

    def learn(self, quirks: Quirks) -> None:
        if quirks != self.quirks:
            self.quirks = quirks
            if notes := quirks.describe():
                log.warning("%s", notes)

    def _only_model(self) -> Mapping[str, Any]:
        models = self.client.models()
        if len(models) != 1:
            names = ", ".join(str(model["id"]) for model in models[:8]) + (", ..." if len(models) > 8 else "")
            raise InputError(
                f"{self.client.address} lists {len(models)} models; name one with --model. {names}"
            )
        return models[0]


class _Conversation:
    def __init__(self, policy: EndpointPolicy) -> None:
        self._policy = policy
        self._history = History()
        self._images_sent: set[object] = set()  # forks share it, so that each image counts once
        self._heard_at = 0.0

    def observe(self, message: Message) -> None:
        self._history.add(message)

    def sample(self, sampling: Sampling, stop: Stop) -> Generator[str, None, Reply]:
        self._heard_at = time.monotonic()
        try:
            reply = yield from self._persist(sampling, stop)
        except Stopped:
            # A spent budget counts against the model, and for good; a stalled server must not.
            if stop.cancelled or (silence := time.monotonic() - self._heard_at) < STALL_SECONDS:
                raise
            problem = f"had sent nothing for {silence:.0f} s when --max-seconds ran out"
            raise EndpointError(f"{self._policy.client.address} {problem}", "timeout") from None
        except ContextFullError:
            self._history.drop_unanswered()
            raise
        self._history.add_reply(reply.text)
        new_images = set(self._history.images) - self._images_sent
        self._images_sent |= new_images
        return replace(reply, images_encoded=len(new_images))

    def recite(self, text: str, stop: Stop) -> Reply:
        self._history.add_reply(text)
        return Reply(text)

    def fork(self) -> "_Conversation":
        fork = copy.copy(self)
        fork._history = self._history.copy()
        return fork

    def close(self) -> None:
        self._history = History()

    def _persist(self, sampling: Sampling, stop: Stop) -> Generator[str, None, Reply]:
        known = quirks = self._policy.quirks
        waits = iter(BACK_OFF_SECONDS)
        while True:
            parameters = quirks.parameters(sampling)
            try:
                reply = yield from self._request(parameters, quirks.max_images, sampling, stop)
                break
            except EndpointError as error:
                images = len(self._history.images)
                sent = images if quirks.max_images is None else min(images, quirks.max_images)
                if adapted := quirks.after(error, parameters, sent):
                    quirks = adapted
                elif error.transient and (wait := next(waits, None)):
                    wait = min(
                        max(wait * random.uniform(0.75, 1.25), error.retry_after), LONGEST_WAIT_SECONDS
                    )
                    log.info("Trying again in %.1f s: %s", wait, error)
                    stop.sleep(wait)
                else:
                    raise
        # Only a request that passed proves that the refusal was read rightly.
        if quirks != known:
            self._policy.learn(quirks.lasting())
        return reply

    def _request(
        self, parameters: Mapping[str, Any], max_images: int | None, sampling: Sampling, stop: Stop
    ) -> Generator[str, None, Reply]:
        history = self._history
        if sampling.skip_thought:
            history = history.copy()
            history.add(_NO_THOUGHT)
        body = {"model": self._policy.name, "messages": history.to_json(max_images), "stream": True}
        turn = StreamedTurn(sampling)
        with closing(self._policy.client.chunks({**body, **parameters}, stop)) as chunks:
            for chunk in chunks:
                if text := turn.read(chunk):
                    yield text
                self._heard_at = time.monotonic()
                if turn.runaway or turn.overran:
                    break
        return turn.reply()
