"""What servers differ in."""

import math
from contextlib import closing

from mmagent.agent import Agent
from mmagent.backends.endpoint import EndpointPolicy
from mmagent.backends.endpoint.client import find_key
from mmagent.backends.endpoint.quirks import IMAGE_FLAG
from mmagent.checkup import pictures
from mmagent.checkup.findings import Caution
from mmagent.checkup.model import SECONDS
from mmagent.policy import Message, Reply, Sampling, View, sample_whole
from mmagent.settings import Settings
from mmagent.stop import Stop, Stopped

_IMAGES, _SAMPLES, _TOKENS = 6, 3, 48
_OPEN_ENDED = "Invent a story about a lighthouse."


def key(settings: Settings) -> str:
    if find_key(settings.base_url or "", settings.api_key):
        return "set"
    return "none; if the endpoint needs one, set MMAGENT_API_KEY"


def images(agent: Agent) -> str:
    """As many as one reverse image search leaves in a conversation."""
    views = [agent.profile.view(pictures.photo(side=128))] * _IMAGES
    _reply(agent, Sampling(_TOKENS), *views, "Describe these.")
    assert isinstance(agent.policy, EndpointPolicy)
    if (limit := agent.policy.quirks.max_images) is not None:
        raise Caution(f"it takes {limit} image(s) a request, so crops will be left out. {IMAGE_FLAG}")
    return f"it takes {_IMAGES} in one request"


def log_probs(agent: Agent) -> str:
    steps = _reply(agent, Sampling(_TOKENS, temperature=1.0, alternatives=5), _OPEN_ENDED).alternatives
    only_for = "Only speculation needs them."
    if not steps:
        raise Caution(f"it returns none. {only_for}")
    if any(step[0][1] > 0 or sum(math.exp(value) for _, value in step) > 1.05 for step in steps):
        raise Caution(f"they are not those of a distribution (vLLM: see --logprobs-mode). {only_for}")
    return f"it lists the {max(map(len, steps))} likeliest tokens of each step"


def sampling(agent: Agent) -> str:
    settings = [Sampling(_TOKENS, temperature=1.0, seed=seed) for seed in range(_SAMPLES)]
    texts = {_reply(agent, each, _OPEN_ENDED).text for each in settings}
    if not any(texts):
        raise Caution(f"it wrote nothing in {_TOKENS} tokens, as models that hide their thought do")
    if len(texts) == 1:
        raise Caution(
            f"{_SAMPLES} samples at temperature 1 are the same, so repeated attempts add nothing. The server "
            "may apply the checkpoint's own top_k (vLLM: serve with --generation-config vllm)."
        )
    return "samples at temperature 1 differ"


def _reply(agent: Agent, sampling: Sampling, *parts: str | View) -> Reply:
    with closing(agent.policy.open()) as conversation:
        conversation.observe(Message("user", parts, from_user=False))
        try:
            return sample_whole(conversation, sampling, Stop(SECONDS))
        except Stopped:
            raise Caution(f"no reply in {SECONDS} s") from None
