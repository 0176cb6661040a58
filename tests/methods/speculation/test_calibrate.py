import json
import math
import random
import re
from dataclasses import replace

import pytest

from mmagent import Agent
from mmagent.errors import InputError, MMAgentError
from mmagent.methods.speculation.calibration.findings import Findings, MethodFindings, Separation
from mmagent.methods.speculation.calibration.probe import Probe, Trial
from mmagent.methods.speculation.calibration.run import calibrate
from mmagent.realx_bench import open_dataset
from mmagent.settings import Settings
from tests import loopback
from tests.methods.speculation.support import TOO_LONG, large_model, purpose, turns, verdict
from tests.pictures import noise
from tests.scripted import answer, call, endpoint, refusal, text_of, with_log_probs

ITEMS = 10


def number(body):
    return int(re.search(r"Item (\d+)", text_of(body["messages"][1]))[1])


def crop_for(n):
    return call("crop", bbox=[0, 0, 500 + n, 500])


def solve(body):
    """Right only if the right place was cropped."""
    if len(body["messages"]) == 1:  # a failure is followed by a health check
        return "OK"
    n = number(body)
    return answer(n if turns(body)[-1] == crop_for(n) else 99) if turns(body) else crop_for(n)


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


def settings_for(big, little, **options):
    urls = {"base_url": big.base_url, "draft_base_url": little.base_url}
    return Settings().with_options(**urls, tools=("crop",), **options)


def test_calibrate_sets_thresholds_that_keep_accuracy_in_eval(mmagent, tasks, tmp_path):
    with endpoint(large_model(solve, solve, discerning)) as big, endpoint(drafter, ["small"]) as little:
        options = ["--base-url", big.base_url, "--draft-base-url", little.base_url, "--tools", "crop"]
        done = mmagent("calibrate", tasks, "--out", "cal", *options)
        assert done.returncode == 0, done.stderr
        assert len(re.findall(r" 8 +10  <", done.stdout)) == 2
        assert done.stdout.count("AUROC 1.00") == 3
        *_, dualspec, gate, advice = done.stdout.splitlines()
        assert all(line.endswith("speed, and 10 right against 10.") for line in (dualspec, gate))
        assert advice.startswith("Use ")
        assert "chance" not in done.stderr

        run = mmagent("eval", tasks, "--out", "run", "--calibration", "cal", *options)
        assert run.returncode == 0, run.stderr
        files = sorted(tmp_path.glob("run/trajectories/*/trajectory.json"))
        episodes = [json.loads(file.read_text()) for file in files]
        assert [each["steps"][0]["asides"][0]["accepted"] for each in episodes] == [False] * 2 + [True] * 8
        assert [each["answer"] for each in episodes] == list(map(str, range(ITEMS)))
        assert "Draft redone" in (tmp_path / "run/report.html").read_text()

        other = mmagent("eval", tasks, "--out", "run", "--draft-threshold", "1", *options)
        assert other.returncode == 2
        assert "speculation threshold" in other.stderr


@pytest.mark.slow
def test_a_blind_verifier_is_reported_and_probes_are_reused(tasks, tmp_path):
    blind = large_model(solve, solve, lambda body: verdict(-number(body)))
    with endpoint(blind) as big, endpoint(drafter, ["small"]) as little:
        out, settings = tmp_path / "cal", settings_for(big, little)
        first = calibrate(settings, open_dataset(tasks), out, timed_items=2)
        requests = len(big.bodies), len(little.bodies)
        second = calibrate(settings, open_dataset(tasks), out, rejection=0.5)
        assert (len(big.bodies), len(little.bodies)) == requests
        assert first.planted.auroc == 0.5
        assert any("verifier is no better than chance" in warning for warning in first.warnings)
        # Its best scores go to the wrong drafts, so no threshold is safe, and there is nothing to time.
        safe, halved = first.methods["dualspec"], second.methods["dualspec"]
        assert (safe.chosen.accepted, safe.speedup, safe.pays) == (0, None, False)
        assert (halved.threshold, halved.chosen.right, halved.keeps_accuracy) == (-4.5, 8, False)
        curve = first.methods["gate"].curve
        assert [(point.accepted, point.right) for point in curve[:2]] == [(10, 8), (8, 10)]

        options = {"base_url": big.base_url, "draft_base_url": little.base_url, "tools": ("crop",)}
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


@pytest.mark.parametrize(
    ("small", "flags", "enough"),
    [(solve, ["--draft-answers"], True), (solve, [], False), (drafter, ["--draft-answers"], False)],
)
def test_a_drafter_whose_answers_need_no_verifier_is_advised_alone(mmagent, tasks, small, flags, enough):
    with endpoint(large_model(solve, solve, discerning)) as big, endpoint(small, ["small"]) as little:
        options = ["--base-url", big.base_url, "--draft-base-url", little.base_url, "--tools", "crop"]
        done = mmagent("calibrate", tasks, "--out", "cal", "--limit", "4", *flags, *options)
    assert done.returncode == 0, done.stderr
    assert ("drafter alone" in done.stdout) == enough


def test_a_rejected_answer_is_redone_from_the_drafters_crop_and_not_from_the_start(tasks, tmp_path):
    def doubts_answers(body):
        return verdict(-number(body) if "<answer>" in turns(body)[-1] else 5)

    with endpoint(large_model(solve, solve, doubts_answers)) as big, endpoint(drafter, ["small"]) as little:
        settings = settings_for(big, little, draft_answers=True)
        found = calibrate(settings, open_dataset(tasks), tmp_path / "cal", limit=4, timed_items=0)
    rights = {point.accepted: point.right for point in found.methods["dualspec"].curve}
    assert (rights[0], rights[4], found.methods["dualspec"].chosen.accepted) == (4, 2, 0)


def test_an_item_that_overflows_the_drafter_is_left_to_the_large_model(tasks, tmp_path, caplog):
    def cramped(body):
        return refusal(400, TOO_LONG) if number(body) == 3 else drafter(body)

    with endpoint(large_model(solve, solve, discerning)) as big, endpoint(cramped, ["small"]) as little:
        found = calibrate(
            settings_for(big, little), open_dataset(tasks), tmp_path / "cal", limit=4, timed_items=0
        )
    assert (found.items, [method.scored for method in found.methods.values()]) == (4, [3, 3])
    assert "is left to the large model" in caplog.text


def test_a_drafter_that_fails_is_not_taken_for_one_that_never_helps(tasks, tmp_path):
    broken = [refusal(400, "Out of order")]

    with (
        endpoint(large_model(solve, solve, discerning)) as big,
        endpoint(lambda body: broken[0] if broken else drafter(body), ["small"]) as little,
    ):
        arguments = settings_for(big, little), open_dataset(tasks), tmp_path / "cal"
        with pytest.raises(MMAgentError, match="run the same command again"):
            calibrate(*arguments, limit=2, timed_items=0)
        broken.clear()
        assert calibrate(*arguments, limit=2, timed_items=0).methods["dualspec"].scored == 2


def test_dualspecs_accuracy_is_that_of_a_run_and_not_the_curves_estimate(tasks, tmp_path):
    def sly(body):
        """Goes on to a wrong answer even after the large model has put its crop right."""
        n = number(body)
        return answer(n if n > 1 else 77) if turns(body) else crop_for(n if n > 1 else 99)

    large = large_model(solve, solve, lambda body: verdict(-5 if turns(body)[-1] == crop_for(99) else 5))
    with endpoint(large) as big, endpoint(sly, ["small"]) as little:
        settings = settings_for(big, little, draft_answers=True)
        found = calibrate(settings, open_dataset(tasks), tmp_path / "cal", limit=4, timed_items=1)
    dualspec = found.methods["dualspec"]
    assert (dualspec.chosen.right, dualspec.right, dualspec.keeps_accuracy) == (4, 2, False)


def test_timing_samples_all_tasks_afresh_each_time_and_refuses_a_drafter_that_is_down(tasks, tmp_path):
    broken = []
    with (
        endpoint(large_model(solve, solve, discerning)) as big,
        endpoint(lambda body: broken[0] if broken else drafter(body), ["small"]) as little,
    ):
        arguments = settings_for(big, little), open_dataset(tasks), tmp_path / "cal"
        calibrate(*arguments, timed_items=2)
        before = len(big.bodies)
        calibrate(*arguments, timed_items=2)
        timed = {number(body) for body in big.bodies[before:]}
        assert len(timed) == 3
        assert max(timed) > 2
        broken.append(refusal(400, "Out of order"))
        with pytest.raises(MMAgentError, match=r"thresholds are saved.*Out of order"):
            calibrate(*arguments, timed_items=2)


def test_timing_repeats_the_searches_that_earlier_stages_cached(tasks, tmp_path):
    def searcher(body):
        return answer(number(body)) if turns(body) else call("search", query="weather")

    with (
        loopback.serve(lambda _: {"results": [{"title": "Rain", "url": "http://example.org"}]}) as web,
        endpoint(large_model(searcher, searcher)) as big,
        endpoint(searcher, ["small"]) as little,
    ):
        options = {
            "tools": ("search",),
            "search_url": web.url,
            "search_rate": 1000,
            "cache": tmp_path / "cache",
        }
        settings = settings_for(big, little).with_options(**options)
        found = calibrate(settings, open_dataset(tasks), tmp_path / "cal", limit=1, timed_items=1)
    assert len(web.requests) == 2 + sum(method.speedup is not None for method in found.methods.values())


def test_there_is_no_threshold_where_the_large_model_gets_nothing_right(tasks, tmp_path):
    with (
        endpoint(large_model(lambda _: answer("no idea"))) as big,
        endpoint(drafter, ["small"]) as little,
        pytest.raises(InputError, match="no task right"),
    ):
        calibrate(settings_for(big, little), open_dataset(tasks), tmp_path / "cal", limit=2)
    assert not (tmp_path / "cal/calibration.json").exists()


def test_the_threshold_stops_at_the_first_loss_and_a_method_pays_only_if_it_is_also_faster():
    # From the surest down: one loss in 100 is tolerated, a second is not, whatever is won later.
    ends = [(True, True)] * 50 + [(False, True)] + [(True, True)] * 9 + [(False, True)] + [(True, False)] * 39
    trials = [Trial(small, (100.0 - rank,), (large,)) for rank, (small, large) in enumerate(ends)]
    found = Findings.of([Probe(each.right_if_rejected[0], each, each) for each in trials], None)
    gate = found.methods["gate"]
    assert (gate.threshold, gate.chosen.accepted, gate.chosen.right, found.best) == (40.5, 60, 60, None)
    for speedups, best in [((1.3, 1.6), "gate"), ((1.3, 0.8), "dualspec"), ((1.02, 0.8), None)]:
        methods = {
            name: replace(gate, speedup=each) for name, each in zip(found.methods, speedups, strict=True)
        }
        assert replace(found, methods=methods).best == best


def test_a_share_to_reject_is_met_as_nearly_as_ties_allow():
    dice = random.Random(0)
    for _ in range(100):
        scores, share = [dice.randint(0, 9) / 4 for _ in range(dice.randint(1, 15))], dice.random()
        threshold = MethodFindings.of([Trial(True, (each,), (True,)) for each in scores], 0, share).threshold
        possible = {sum(score < each for score in scores) for each in (*scores, math.inf)}
        rejected = sum(score < threshold for score in scores)
        assert abs(rejected - share * len(scores)) == min(abs(n - share * len(scores)) for n in possible)


def test_a_perfect_ranking_of_too_few_cases_does_not_beat_chance():
    few, bare_words = (
        Separation.of([2, 3], [0, 1]),
        Separation.of([math.inf] * 9, [-math.inf] * 8 + [math.inf]),
    )
    assert (few.auroc, few.beats_chance) == (1, False)
    assert (bare_words.auroc, bare_words.beats_chance) == (pytest.approx(17 / 18), True)
