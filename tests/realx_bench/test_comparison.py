from dataclasses import replace

import pytest

from mmagent import InputError
from mmagent.realx_bench import compare, evaluate
from tests.realx_bench.quiz import agent_of, quiz, solver

# Right of 20 items, with no tools and with them: 2 and 6, and 8 and 16.
MODELS = {
    "small": solver(lambda n: n < 2, lambda n: n < 6),
    "large": solver(lambda n: n < 8, lambda n: n < 16),
}


@pytest.fixture
def run(tmp_path):
    def make(model, tools=True, **options):
        out = tmp_path / f"{model}-{tools}"
        agent = agent_of(MODELS[model], model, None if tools else [])
        if model == "large":  # as real models do, it has a dialect of its own
            agent.profile = replace(agent.profile, max_turn_tokens=77)
        return evaluate(agent, quiz(tmp_path, 20), out, **options).folder

    return make


def test_runs_are_paired_on_the_items_they_share(run):
    found = compare(run("small", tools=False), run("small", limit=10))
    gap = found.runs[1].gap
    assert (found.n, [entrant.overall.accuracy for entrant in found.runs]) == (10, [0.2, 0.6])
    assert (gap.overall.difference, gap.overall.better, gap.overall.worse) == (0.4, 4, 0)
    assert gap.subsets["search"].difference == 4 / 6
    assert found.runs[1].changes == ("tools: none → crop",)
    assert "Only the 10 items" in found.notes[0]


@pytest.mark.parametrize("by_baselines", [False, True])
def test_a_grid_divides_the_gain_between_model_and_harness(run, by_baselines):
    if by_baselines:
        folders = [run(model, baseline=True) for model in MODELS]
    else:
        folders = [run(model, tools) for model in MODELS for tools in (False, True)]
    (parts,) = compare(*folders).attributions
    effects = [parts.total, parts.model, parts.harness, parts.interaction]
    assert [effect.difference for effect in effects] == pytest.approx([0.7, 0.4, 0.3, 0.2])
    assert [effect.clear for effect in effects] == [True, True, True, False]


def test_a_change_of_both_at_once_is_not_attributed(run):
    found = compare(run("small", tools=False), run("large"))
    assert not found.attributions and "Both model and harness differ" in found.notes[0]


def test_what_cannot_be_compared_is_refused(run, tmp_path):
    other = evaluate(agent_of(solver()), quiz(tmp_path / "other", 3), tmp_path / "other/run").folder
    for folders, cause in [
        ([run("small"), other], "different data"),
        ([other], "two runs"),
        ([other, tmp_path], "not a run"),
    ]:
        with pytest.raises(InputError, match=cause):
            compare(*folders)


def test_a_run_alone_is_measured_from_its_baseline(run):
    bare, with_tools = compare(run("small", baseline=True)).runs
    assert bare.name.endswith("(no tools)") and with_tools.gap.overall.difference == pytest.approx(0.2)
