import json
import math
import random
import re

import pytest

from mmagent import Agent
from mmagent.errors import InputError
from mmagent.methods.speculation.calibration.findings import Cut, Separation
from mmagent.methods.speculation.calibration.run import calibrate
from mmagent.realx_bench import open_dataset
from mmagent.settings import Settings
from tests.methods.speculation.support import TOO_LONG, large_model, purpose, turns, verdict
from tests.pictures import noise
from tests.scripted import answer, call, endpoint, refusal, text_of, with_log_probs

ITEMS = 10


def number(body):
    return int(re.search(r"Item (\d+)", text_of(body["messages"][1]))[1])


def crop_for(n):
    return call("crop", bbox=[0, 0, 500 + n, 500])


def solve(body):
    return answer(number(body)) if turns(body) else crop_for(number(body))


def drafter(body):
    """Wrong about items 0 and 1, and least sure of those."""
    n = number(body)
    if purpose(body) == "quick":
        return with_log_probs(
            {"<answer>": 0.0}, {str(n if n > 1 else 99): math.log((n + 1) / 11)}, {"</answer>": 0.0}
        )
    return solve(body) if n > 1 or turns(body) else crop_for(99)


def discerning(body):
    return verdict(number(body) + (20 if turns(body)[-1] == crop_for(number(body)) else -20))


@pytest.fixture
def tasks(tmp_path):
    noise(40, 40).save(tmp_path / "photo.png")
    rows = [{"question": f"Item {n}", "answer": str(n), "image": "photo.png"} for n in range(ITEMS)]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "tasks.jsonl"


def test_calibrate_sets_thresholds_that_eval_then_meets(mmagent, tasks, tmp_path):
    with endpoint(large_model(solve, solve, discerning)) as big, endpoint(drafter, ["small"]) as little:
        options = ["--base-url", big.base_url, "--draft-base-url", little.base_url, "--tools", "crop"]
        done = mmagent("calibrate", tasks, "--out", "cal", *options)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("rejects 2 of 10 scored drafts (20%)") == 2
        assert done.stdout.count("AUROC 1.00") == 3
        assert "chance" not in done.stderr

        run = mmagent("eval", tasks, "--out", "run", "--calibration", "cal", *options)
        assert run.returncode == 0, run.stderr
        files = sorted(tmp_path.glob("run/trajectories/*/trajectory.json"))
        drafts = [json.loads(file.read_text())["steps"][0]["asides"][0] for file in files]
        assert [draft["accepted"] for draft in drafts] == [False] * 2 + [True] * 8
        assert "Draft redone" in (tmp_path / "run/report.html").read_text()

        other = mmagent("eval", tasks, "--out", "run", "--draft-threshold", "1", *options)
        assert other.returncode == 2
        assert "speculation threshold" in other.stderr


@pytest.mark.slow
def test_a_blind_verifier_is_reported_and_probes_are_reused(tasks, tmp_path):
    blind = large_model(solve, solve, lambda body: verdict(number(body)))
    with endpoint(blind) as big, endpoint(drafter, ["small"]) as little:
        options = {"base_url": big.base_url, "draft_base_url": little.base_url, "tools": ("crop",)}
        out, settings = tmp_path / "cal", Settings().with_options(**options)
        first = calibrate(settings, open_dataset(tasks), out)
        requests = len(big.bodies), len(little.bodies)
        second = calibrate(settings, open_dataset(tasks), out, rejection=0.5)
        assert (len(big.bodies), len(little.bodies)) == requests
        assert (first.planted.auroc, first.dualspec.threshold, second.dualspec.threshold) == (0.5, 1.5, 4.5)
        assert any("verifier is no better than chance" in warning for warning in first.warnings)
        assert vars(first.tools["crop"]) == {"steps": 10, "small": 8, "quick": 10}
        assert [(point.answered, point.right) for point in first.gate_curve[:3]] == [(10, 8), (9, 9), (8, 10)]

        with Agent.load(calibration=out, speculate="gate", **options) as agent:
            assert agent.policy.fingerprint["speculation"]["threshold"] == pytest.approx(0.5)
        with pytest.raises(InputError, match="made for another drafter"):
            Agent.load(calibration=out, draft_model="other", **options)
        for content, message in [
            ('{"format": 2}', "newer"),
            ("{}", "not written by"),
            ("[", "calibration.json"),
        ]:
            (out / "calibration.json").write_text(content)
            with pytest.raises(InputError, match=message):
                Agent.load(calibration=out, **options)


def test_steps_that_overflow_the_drafter_are_left_out(tasks, tmp_path, caplog):
    def cramped(body):
        return refusal(400, TOO_LONG) if number(body) == 3 and turns(body) else drafter(body)

    with endpoint(large_model(solve, solve, discerning)) as big, endpoint(cramped, ["small"]) as little:
        settings = Settings().with_options(
            base_url=big.base_url, draft_base_url=little.base_url, tools=("crop",)
        )
        found = calibrate(settings, open_dataset(tasks), tmp_path / "cal", limit=4)
    assert (found.items, found.steps, found.dualspec.scored) == (4, 7, 4)
    assert "left out from step 2 on" in caplog.text


def test_a_cut_rejects_as_many_as_it_says_and_as_near_the_wish_as_ties_allow():
    dice = random.Random(0)
    for _ in range(300):
        scores, share = [dice.randint(0, 9) / 4 for _ in range(dice.randint(1, 15))], dice.random()
        cut = Cut.rejecting(share, [*scores, None])
        possible = {sum(score < each for score in scores) for each in (*scores, math.inf)}
        assert cut.rejected == sum(score < cut.threshold for score in scores)
        assert abs(cut.rejected - share * len(scores)) == min(abs(n - share * len(scores)) for n in possible)


def test_a_perfect_ranking_of_too_few_cases_does_not_beat_chance():
    few, bare_words = (
        Separation.of([2, 3], [0, 1]),
        Separation.of([math.inf] * 9, [-math.inf] * 8 + [math.inf]),
    )
    assert (few.auroc, few.beats_chance) == (1, False)
    assert (bare_words.auroc, bare_words.beats_chance) == (pytest.approx(17 / 18), True)
