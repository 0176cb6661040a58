"""Turns sampled by a vLLM server. TRL keeps its weights current; each process sends it its own requests."""

import threading
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from trl.generation.vllm_client import VLLMClient

from mmagent.backends.local.engine import Turn, Vocabulary
from mmagent.backends.local.tokens import TokenTrace
from mmagent.errors import InputError, MMAgentError, ServiceError, UnavailableError


def connect(config: Any) -> VLLMClient:
    url = config.vllm_server_base_url or f"http://{config.vllm_server_host}:{config.vllm_server_port}"
    try:
        client = VLLMClient(base_url=url, connection_timeout=config.vllm_server_timeout)
        client.get_server_info()  # refused by a server that cannot take weights
    except ImportError:
        raise UnavailableError('trainer.use_vllm needs vLLM. Run: pip install "trl[vllm]"') from None
    except Exception as error:  # the client raises no narrower kind
        raise ServiceError(f"vLLM at {url}: {error!s:.300}") from None
    return client


class VllmEngine:
    """TRL's own `generate` is collective, so episodes with different numbers of turns would hang in it."""

    def __init__(self, client: VLLMClient, image_token: int, vocabulary: Vocabulary) -> None:
        self._client, self._image_token, self._vocabulary = client, image_token, vocabulary
        self._banned = vocabulary.banned.tolist()
        self._lock = threading.Lock()

    def submit(self, turn: Turn) -> None:
        threading.Thread(target=self._take, args=(turn,), name="mmagent-vllm", daemon=True).start()

    def close(self) -> None:
        pass

    def _take(self, turn: Turn) -> None:
        try:
            tokens, log_probs = self._generate(turn)
            with self._lock:
                self._read(turn, tokens, log_probs)
        except MMAgentError as error:
            turn.finish(error)
        except Exception as error:
            turn.finish(ServiceError(f"vLLM: {error!s:.300}"))
        else:
            turn.finish()

    def _generate(self, turn: Turn) -> tuple[Sequence[int], Sequence[float]]:
        trace, sampling = turn.row.trace, turn.sampling
        output: Any = self._client.generate(
            [list(trace.ids)],
            features=[self._features(trace)] if trace.images else None,
            temperature=sampling.temperature,
            max_tokens=sampling.max_tokens,
            generation_kwargs={"seed": sampling.seed, "stop_token_ids": sorted(self._vocabulary.end_ids)},
        )
        # Only the route for text reports them. For the one with images, `_features` makes the check.
        if output["prompt_ids"] != [trace.ids]:
            raise InputError("vLLM read other prompt ids than were sent; does it serve the same model?")
        log_probs = [each[0] for each in output["logprobs"][0]]
        if None in log_probs:
            raise ServiceError("vLLM's log-probs are not numbers")
        return output["completion_ids"][0], log_probs

    def _features(self, trace: TokenTrace) -> dict[str, Any]:
        """The server's own processing of the images, placed where our ids have them."""
        (features,) = self._client.image_features([[image.pixels for image in trace.images]])
        assert features is not None
        runs, offset = [], 0
        for token, run in groupby(trace.ids):
            length = len(list(run))
            runs += [{"offset": offset, "length": length}] if token == self._image_token else []
            offset += length
        ours, theirs = (
            [each["length"] for each in spans] for spans in (runs, features["mm_placeholders"]["image"])
        )
        if ours != theirs:
            raise InputError(
                f"vLLM turns the images into {theirs} tokens, and the trainer into {ours}. "
                "Serve the same model, with --mm-processor-kwargs that neither resize nor split images."
            )
        return {**features, "mm_placeholders": {**features["mm_placeholders"], "image": runs}}

    def _read(self, turn: Turn, tokens: Sequence[int], log_probs: Sequence[float]) -> None:
        """Stop strings need text, which this route lacks; so whatever follows the action is dropped here."""
        for token, log_prob in zip(tokens, log_probs, strict=True):
            if turn.cancelled or self._banned[token] or turn.append(token, log_prob, self._vocabulary):
                return
