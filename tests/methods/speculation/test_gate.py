import math
from dataclasses import replace

import pytest

from tests.methods.speculation.support import by_turn, outcomes, pair, turns
from tests.scripted import answer, call, text_of, with_log_probs

pytestmark = pytest.mark.usefixtures("offline")


def sure_of(word, probability):
    return with_log_probs({"<answer>": -0.01}, {word: math.log(probability)}, {"</answer>": 0.0})


def test_a_sure_small_model_answers_alone_and_the_large_one_catches_up_later():
    small = by_turn(sure_of("cat", 0.95), sure_of("tabby", 0.6))
    with pair(lambda _: answer("Siamese"), small, speculate="gate") as (agent, big, _), agent.chat() as chat:
        first = chat.ask("What animal?")
        assert (first.answer, big.bodies) == ("cat", [])
        second = chat.ask("What breed?")
    assert (second.answer, outcomes(second)) == ("Siamese", [[("small", "unsure")]])
    assert second.steps[0].asides[0].score == pytest.approx(0.6)
    assert turns(big.bodies[0]) == ["<answer>cat</answer>"]
    assert "What animal?" in text_of(big.bodies[0]["messages"][1])


def test_an_answer_whose_log_probs_leave_out_a_token_is_not_sure():
    whole = sure_of("cat", 0.99)
    partial = replace(whole, body=whole.body.replace('"content": "cat"', '"content": "cat or dog"'))
    with pair(lambda _: answer("dog"), by_turn(partial), speculate="gate") as (agent, _, _):
        assert agent.ask("What animal?").answer == "dog"


@pytest.mark.parametrize(
    ("reply", "reason"), [(call("crop", bbox=[0, 0, 9, 9]), "tools"), (answer("no log-probs"), "unsure")]
)
def test_the_gate_is_tried_once_and_stays_shut_without_a_sure_answer(reply, reason, caplog):
    large = by_turn(call("crop", bbox=[0, 0, 9, 9]), answer("large"))
    with pair(large, lambda _: reply, speculate="gate", draft_threshold=0, tools="crop") as (
        agent,
        _,
        little,
    ):
        trajectory = agent.ask("?")
    assert (trajectory.answer, outcomes(trajectory)) == ("large", [[("small", reason)], []])
    assert len(little.bodies) == 1
    assert ("log-probs" in caplog.text) == (reason == "unsure")
