"""Replies worded as in the source of vLLM 0.35. The server is not vLLM."""

import pytest

from mmagent.backends.endpoint import turn
from tests.backends.test_endpoint import ask
from tests.scripted import answer, events, refusal


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 4096 tokens. However, your prompt contains 5000 input "
        "tokens, which exceeds this limit even without any output tokens.",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096. Make sure that "
        "`max_model_len` is no smaller than the number of text tokens plus multimodal tokens. For image "
        "inputs, the number of image tokens depends on the number of images.",
    ],
)
def test_a_prompt_past_the_context_is_no_outage(message):
    assert ask(lambda _: refusal(400, message))[0].stop_reason == "context_full"


@pytest.mark.parametrize(
    ("first", "warnings"),
    [
        (events({"reasoning": "I will crop."}, "\n\n"), 1),
        (events({"reasoning": "It is all thought to a needless parser."}), 1),
        (events({"reasoning": "Cut short"}, finish="length"), 0),
        (events({"reasoning": "I see it."}, "<answer>cat</answer>"), 0),
    ],
)
def test_a_server_that_removes_actions_is_named_once(first, warnings, caplog):
    turn._warn_of_missing_actions.cache_clear()
    ask([first, first, answer("cat")])
    assert caplog.text.count("--tool-call-parser") == warnings
