import json
import math

import pytest

from mmagent import Agent, Trajectory
from mmagent.errors import InputError
from mmagent.methods.speculation.checks import objection
from mmagent.methods.speculation.draft import Draft
from mmagent.methods.speculation.verifier import log_odds
from mmagent.policy import EpisodeState
from mmagent.tools.function import FunctionTool
from mmagent.types import ToolCall
from tests.methods.speculation.support import (
    TOO_LONG,
    by_turn,
    large_model,
    outcomes,
    pair,
    purpose,
    turns,
    verdict,
)
from tests.pictures import noise
from tests.scripted import answer, call, code, endpoint, events, images_in, refusal, text_of, with_log_probs

pytestmark = pytest.mark.usefixtures("offline")


def ask(topic: str) -> str:
    """Look a topic up."""
    return f"About {topic}: see page 7."


def turn_to(page: int) -> str:
    """Open a page."""
    return f"Page {page}."


TOOLS = [FunctionTool(ask, side_effects=False), FunctionTool(turn_to, side_effects=False, intuitive=True)]
QUICK = call("turn_to", page=7).removeprefix("<think>t</think>")


def test_each_tool_takes_its_own_kind_of_draft_and_the_large_model_answers(tmp_path):
    small = by_turn(call("ask", topic="owls"), call("turn_to", page=8), answer("\ud800"))
    large = large_model(full=lambda _: answer("large"), quick=lambda _: QUICK)
    with pair(large, small, tools=TOOLS) as (agent, big, little):
        trajectory = agent.ask("Owls?", [noise(40, 40)])
    assert outcomes(trajectory) == [
        [("small", "verified")],
        [("small", "intuitive"), ("large", "verified")],
        [("small", "answer")],
    ]
    assert trajectory.answer == "large"
    assert list(map(purpose, big.bodies)) == ["verify", "quick", "verify", "full"]
    assert all(len(images_in(body)) == 1 for body in big.bodies)
    # Both histories hold the steps that were taken, and nothing of how they were chosen.
    for last in (big.bodies[-1], little.bodies[-1]):
        assert turns(last) == [call("ask", topic="owls"), QUICK]
        assert not any(words in json.dumps(last) for words in ("yes or no", "do not think"))
    assert big.bodies[1]["chat_template_kwargs"] == {"enable_thinking": False}
    assert trajectory.usage.images_encoded == 2
    assert sum(draft.images_encoded for step in trajectory.steps for draft in step.asides) == 1
    assert Trajectory.load(trajectory.save(tmp_path)).steps == trajectory.steps


@pytest.mark.parametrize(("side", "second"), [(500, [("small", "verified")]), (1000, [])])
def test_a_drafter_that_would_read_a_whole_image_in_tiles_sits_out(side, second):
    small = by_turn(call("crop", bbox=[0, 0, side, side]), answer("small"))
    options = {"tools": "crop", "draft_profile": "compact", "draft_answers": True}
    with pair(large_model(lambda _: answer("large")), small, **options) as (agent, _, little):
        trajectory = agent.ask("?", [noise(40, 40)])
    assert outcomes(trajectory) == [[("small", "verified")], second]
    assert len(little.bodies) == 1 + len(second)


def test_a_long_thought_is_kept_whatever_the_tool():
    thoughtful = call("turn_to", page=8).replace(">t<", ">" + "hm " * 20 + "<")
    large = large_model(full=lambda _: answer("done"))
    with pair(large, by_turn(thoughtful, answer("x")), tools=TOOLS, long_thought=50) as (agent, _, _):
        assert agent.ask("?").steps[0].text == thoughtful


@pytest.mark.slow
@pytest.mark.parametrize(
    ("threshold", "printed", "label"), [(1.4, "draft", "accepted"), (1.6, "own", "redone")]
)
def test_python_runs_only_once_accepted_even_with_prefetch(threshold, printed, label):
    small = by_turn(code("who = 'draft'"), answer("x"), answer("x"))
    own = by_turn(code("who = globals().get('who', 'own')"), code("print(who)"), answer("done"))
    large = large_model(own, verify=lambda _: verdict(1.5))
    with pair(large, small, tools="python", draft_threshold=threshold, prefetch=3) as (agent, big, _):
        trajectory = agent.ask("Who?")
    (draft,) = trajectory.steps[0].asides
    assert trajectory.steps[1].observation.results[0].text.strip() == printed
    assert (draft.label, draft.score) == (f"Draft {label}", 1.5)
    assert ("'draft'" in draft.describe()) == (label == "redone")
    assert "<think>" not in draft.describe()
    assert ("'draft'" in json.dumps(big.bodies[-1])) == (label == "accepted")


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (call("ask", topic="owls"), "repeat"),
        (call("crop", bbox=[0, 0, 500, 500], image="image_9"), "unknown"),
        (call("visit", url="https://invented.test/").replace(">t<", ">a long thought<"), "unknown"),
        ("<tool_call>{oops</tool_call>", "malformed"),
        (refusal(400, "Out of order"), "failed"),
    ],
)
def test_plain_faults_never_reach_the_verifier(second, reason):
    small, large = by_turn(call("ask", topic="owls"), second), large_model(lambda _: answer("large"))
    with pair(large, small, tools=[*TOOLS, "crop", "visit"], long_thought=5) as (agent, big, _):
        trajectory = agent.ask("Owls?", [noise(40, 40)])
    assert outcomes(trajectory)[1] == [("small", reason)]
    assert (trajectory.answer, list(map(purpose, big.bodies))) == ("large", ["verify", "full"])


@pytest.mark.parametrize(
    ("word", "expected"), [("<answer>Yes.</answer>", "small"), ("No, yes is wrong", "large")]
)
@pytest.mark.parametrize("refuses", [False, True])
def test_without_log_probs_the_written_word_decides(word, expected, refuses, caplog):
    def verify(body):
        return refusal(403, "You may not request logprobs") if refuses and "logprobs" in body else word

    large = large_model(lambda _: answer("large"), verify=verify)
    with pair(large, lambda _: answer("small"), draft_answers=True) as (agent, big, _):
        answers = [agent.ask("?").answer for _ in range(2)]
    assert answers == [expected] * 2
    assert caplog.text.count("only if it writes yes") == 1
    asked = [body.get("top_logprobs") for body in big.bodies if purpose(body) == "verify"]
    assert asked == ([20, 5, None, None] if refuses else [20, 20])


@pytest.mark.parametrize("opening", ["<think>Hm,", "Let me see:"])
def test_a_yes_among_the_likely_words_of_a_thought_is_no_verdict(opening, caplog):
    musing = with_log_probs({opening: 0.0}, {" yes": -0.1, " no": -5.0}, {" or": 0.0})
    large = large_model(lambda _: answer("large"), verify=lambda _: musing)
    with pair(large, lambda _: answer("small"), draft_answers=True) as (agent, _, _):
        trajectory = agent.ask("?")
    assert (trajectory.answer, trajectory.steps[0].asides[0].score) == ("large", None)
    assert "did not say either at once" in caplog.text


def test_a_draft_with_no_room_to_be_verified_is_redone():
    large = large_model(lambda _: answer("large"), lambda _: QUICK, lambda _: refusal(400, TOO_LONG))
    with pair(large, lambda _: call("turn_to", page=8), tools=TOOLS) as (agent, _, _):
        trajectory = agent.ask("?")
    assert trajectory.answer == "large"
    assert outcomes(trajectory) == [[("small", "intuitive"), ("large", "no_room")]]


def test_log_odds_sum_the_spellings_where_the_word_is_chosen():
    tag = (("<answer>", -0.1), ("No", -3.0))
    word = ((" yes", math.log(0.4)), ("Yes", math.log(0.2)), ("NO", math.log(0.15)), ("maybe", -9.0))
    assert log_odds([tag, word]) == pytest.approx(math.log(4))
    assert log_odds([(("yes", -1.0), ("sure", -6.0))]) == 5  # no is at most as likely as the last listed
    assert log_odds([(("nothing", -1.0), ("eyes", -2.0))]) is None


def test_each_model_reads_its_own_profile():
    small, large = by_turn(call("ask", topic="owls"), answer("x")), large_model(lambda _: answer("large"))
    with pair(large, small, tools=TOOLS, draft_profile="compact") as (agent, big, little):
        agent.ask("Owls?")
    system, _, _, result = map(text_of, little.bodies[-1]["messages"])
    assert (system, result) == ("Tools: ask, turn_to.", "About owls: see page 7.")
    assert "Work in turns" in text_of(big.bodies[-1]["messages"][0])


@pytest.mark.parametrize("variable", ["MMAGENT_API_KEY", "OPENAI_API_KEY"])
@pytest.mark.parametrize("own", [None, "the-drafters-key"])
def test_the_large_models_key_stays_with_its_server(variable, own, monkeypatch):
    monkeypatch.setenv(variable, "the-large-models-key")
    with endpoint(large_model(answer)) as big, endpoint(lambda _: answer("x"), ["small"]) as little:
        monkeypatch.setenv("OPENAI_BASE_URL", big.base_url)
        urls = {"base_url": big.base_url, "draft_base_url": little.base_url}
        with Agent.load(tools="none", draft_answers=True, draft_api_key=own, **urls) as agent:
            record = json.dumps(agent.ask("?").to_dict())
    keys = [{request.headers["authorization"] for request in server.requests} for server in (big, little)]
    assert keys == [{"Bearer the-large-models-key"}, {f"Bearer {own or 'none'}"}]
    assert "s-key" not in record


@pytest.mark.slow
def test_every_setting_shows_in_the_fingerprint():
    settings = [
        {},
        {"prefetch": 2},
        {"draft_model": "a"},
        {"draft_model": "b"},
        *(
            {"draft_model": "a", name: value}
            for name, value in [
                *(("speculate", "gate"), ("speculate", "guess"), ("draft_threshold", 1)),
                *(("long_thought", 5), ("draft_answers", True), ("draft_profile", "compact")),
            ]
        ),
    ]
    seen = set()
    with endpoint([]) as server:
        for options in settings:
            url = {"draft_base_url": server.base_url} if "draft_model" in options else {}
            with Agent.load("large", base_url=server.base_url, tools="none", **options, **url) as agent:
                seen.add(json.dumps([agent.policy.fingerprint, agent.harness]))
    assert len(seen) == len(settings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draft_base_url": None, "speculate": "gate"}, "--speculate needs --draft-model"),
        ({"draft_model": "Qwen2.5-VL-3B"}, "a drafted crop would cut the wrong place"),
        ({"draft_adapter": "starter"}, "--draft-adapter works with local models only"),
        ({"draft_profile": "nonsense"}, "--draft-profile: 'nonsense' is neither"),
        ({"speculate": "gate", "draft_threshold": 3}, "from 0 to 1"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message), pair([], [], **options):
        pass


def test_a_call_that_the_length_limit_cut_off_does_not_run_with_an_accepted_draft():
    cut_off = events(call("ask", topic="owls"), "\n<code>\n```python\nprint('half')\n", finish="length")
    small, large = by_turn(cut_off, answer("x")), large_model(lambda _: answer("large"))
    with pair(large, small, tools=[*TOOLS, "python"]) as (agent, _, _):
        trajectory = agent.ask("Owls?")
    assert outcomes(trajectory)[0] == [("small", "verified")]
    assert [each.name for each in trajectory.steps[0].calls] == ["ask"]


@pytest.mark.parametrize(
    ("url", "seen"),
    [
        *((f"https://a.test{path}", True) for path in ("/page-12", "/notes.pdf", "/x?id=7", "/wiki")),
        *((f"https://a.test{path}", False) for path in ("/page-1", "/notes", "/x", "")),
    ],
)
def test_the_start_of_a_link_is_not_a_link_that_was_seen(url, seen):
    question = (
        "Is https://a.test/page-12, (https://a.test/notes.pdf) or https://a.test/wiki/ https://a.test/x?id=7?"
    )
    reason = objection((ToolCall("visit", {"url": url}),), EpisodeState(question), answers=False)
    assert reason == (None if seen else "unknown")


def test_a_score_shows_as_many_digits_as_tell_it_from_the_threshold():
    assert (
        "(score 0.9991, threshold 0.9994)" in Draft("", "small", False, "unsure", 0.9991, 0.9994).describe()
    )
    assert "(score 1.50, threshold 1.50)" in Draft("", "small", True, "verified", 1.5, 1.5).describe()
