"""Run the large model alone, probe its episodes, and write the thresholds. Each stage resumes."""

import hashlib
import json
import logging
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from mmagent.agent import Agent
from mmagent.backends.choose import choose_model, choose_partner
from mmagent.errors import InputError, MMAgentError
from mmagent.methods.speculation import Speculation, thresholds
from mmagent.methods.speculation.calibration.findings import Findings
from mmagent.methods.speculation.calibration.probe import Probe, Prober, kind_of
from mmagent.methods.speculation.choose import PairChoice
from mmagent.prompting.parser import parse_turn
from mmagent.realx_bench.datasets import Dataset
from mmagent.realx_bench.loading import LazyPolicy, default_concurrency
from mmagent.realx_bench.records import Record
from mmagent.realx_bench.run import Run
from mmagent.realx_bench.runner import evaluate
from mmagent.scoring import Scorer
from mmagent.settings import SECOND_MODEL, Settings, flag_of, options_in
from mmagent.stop import Stop
from mmagent.tools.registry import make_tools, only_trained
from mmagent.trajectory import FILE_NAME, Trajectory, read_record
from mmagent.types import Progress, Task
from mmagent.utils.files import MAX_CONFIG_BYTES, check_writable, read_bytes, write_json
from mmagent.utils.folders import locked, read_marker

log = logging.getLogger(__name__)

LARGE_RUN = "large"


def calibrate(
    settings: Settings,
    dataset: Dataset,
    out: Path,
    *,
    rejection: float = 0.2,
    limit: int | None = None,
    scorer: Scorer | None = None,
    concurrency: int | None = None,
    progress: Progress | None = None,
    stop: Stop | None = None,
) -> Findings:
    """Write thresholds to `out` that each turn down the share `rejection` of the scored drafts."""
    if not 0 <= rejection <= 1:
        raise InputError(f"--reject: must be between 0 and 1, not {rejection}")
    if names := settings.changed(options_in(SECOND_MODEL) - vars(Speculation()).keys()):
        raise InputError(f"calibrate measures a model and its drafter alone; leave out {flag_of(names[0])}")
    if not (drafter := choose_partner(settings, "draft")):
        raise InputError("name the drafter, with --draft-model, --draft-adapter or --draft-base-url")
    _check_folder(out)
    settings = replace(settings, index=settings.index or dataset.index)
    scorer, stop, large = scorer or Scorer(), Stop(parent=stop), choose_model(settings)
    large = replace(large, load=cache(large.load))  # one copy for both stages
    pair = PairChoice(large, drafter[0], large.profile(settings), drafter[1])
    tools = only_trained(make_tools(settings), settings, pair.large_profile.tools)
    with Agent(LazyPolicy(large), tools, pair.large_profile, settings) as alone:
        concurrency = concurrency or default_concurrency(alone)
        run = evaluate(
            alone,
            dataset,
            out / LARGE_RUN,
            scorer=scorer,
            limit=limit,
            concurrency=concurrency,
            progress=progress,
            stop=stop,
        )
        stop.check()
        if run is None or not run.complete:
            raise MMAgentError("the large model's run is unfinished. Run the same command again to resume.")
        with locked(out):
            probes = _probe_all(pair, settings, dataset, run, scorer, concurrency, progress, stop)
            findings = Findings.of(probes, rejection)
            record = {
                "format": thresholds.FORMAT,
                "pairing": asdict(pair.pairing),
                "thresholds": {"dualspec": findings.dualspec.threshold, "gate": findings.gate.threshold},
                "data": asdict(run.manifest.data),
                "findings": asdict(findings),
                "warnings": findings.warnings,
            }
            write_json(out / thresholds.FILE_NAME, record)
    return findings


def _check_folder(out: Path) -> None:
    check_writable(out, "--out")
    if (out / thresholds.FILE_NAME).is_file() or not (out / LARGE_RUN).exists():
        read_marker(out / thresholds.FILE_NAME, thresholds.FORMAT, "a calibration")


def _probe_all(
    pair: PairChoice,
    settings: Settings,
    dataset: Dataset,
    run: Run,
    scorer: Scorer,
    concurrency: int,
    progress: Progress | None,
    stop: Stop,
) -> list[Probe]:
    records = [record for record in run if not record.error]
    if not records:
        raise MMAgentError(f"every attempt had an error. Remove the cause, and delete {run.folder}.")
    if left_out := len(run) - len(records):
        log.warning("%d item(s) had an error, and are left out.", left_out)
    dualspec = pair.dualspec(settings, threshold=0)
    options = [dualspec.long_thought, dualspec.answers]
    setup = [thresholds.FORMAT, asdict(pair.pairing), *options, run.manifest.essentials()]
    folder = run.folder.with_name(f"probes-{hashlib.sha256(json.dumps(setup).encode()).hexdigest()[:12]}")
    probes = {record.position: _saved(folder / f"{record.position}.json") for record in records}
    missing = [record for record in records if probes[record.position] is None]
    if not missing:
        return list(filter(None, probes.values()))
    rows = enumerate(islice(dataset.rows(), run.manifest.items))
    tasks = {position: replace(row, images=()) for position, row in rows if isinstance(row, Task)}
    turns = {}
    for record in records:
        steps = read_record(run.folder / record.folder / FILE_NAME)["steps"]
        turns[record.position] = [step["text"] for step in steps]

    def probe(prober: Prober, record: Record) -> Probe:
        stop.check()
        episode, task = Trajectory.load(run.folder / record.folder), tasks[record.position]
        others = [text for position, texts in turns.items() if position != record.position for text in texts]
        plant = partial(_wrong_turn, episode, others, random.Random(record.position))
        unjudged = []

        def is_right(answer: str | None) -> bool:
            if (score := scorer.score(task, answer)).value is None:
                unjudged.append(score.explanation)
            return score.value == 1

        found = prober.probe(episode, is_right, plant)
        if unjudged:
            log.warning("Item %.80s counts as wrong until this is run again. %s", record.id, unjudged[0])
        else:
            write_json(folder / f"{record.position}.json", asdict(found))
        return found

    with (
        closing(pair.load(dualspec, pair.large.fingerprint)) as policy,
        ThreadPoolExecutor(concurrency, "mmagent-calibrate") as pool,
    ):
        try:
            results = pool.map(partial(probe, Prober(policy, dualspec, stop)), missing)
            first = len(records) - len(missing) + 1
            for done, (record, found) in enumerate(zip(missing, results, strict=True), first):
                probes[record.position] = found
                if progress:
                    progress("Drafting and verifying", done, len(records))
        finally:
            stop.cancel()  # after an error, the others need not finish
    return list(filter(None, probes.values()))


def _saved(file: Path) -> Probe | None:
    with suppress(InputError, ValidationError):
        return TypeAdapter(Probe).validate_json(read_bytes(file, MAX_CONFIG_BYTES))
    return None


def _wrong_turn(episode: Trajectory, others: Sequence[str], dice: random.Random, right: str) -> str | None:
    """Pick another task's turn that this episode never took, with the same tool if there is one."""
    own = [parse_turn(step.text, episode.tools).action for step in episode.steps]
    tool = kind_of(parse_turn(right, episode.tools).action)
    sample = dice.sample(others, min(len(others), 200))
    actions = {text: parse_turn(text, episode.tools).action for text in sample}
    kinds = {text: kind_of(action) for text, action in actions.items() if action not in own}
    readable = [text for text, kind in kinds.items() if kind != "malformed"]
    usable = [text for text in readable if (kinds[text] == "answer") == (tool == "answer")]
    return next((text for text in usable if kinds[text] == tool), usable[0] if usable else None)
