"""Run the large model alone and with drafts, set the thresholds, and try each method at its own."""

import hashlib
import json
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import TypeAdapter, ValidationError

from mmagent.agent import Agent
from mmagent.backends.choose import ModelChoice, choose_model, choose_partner
from mmagent.errors import InputError, MMAgentError
from mmagent.methods.speculation import Speculation, thresholds
from mmagent.methods.speculation.calibration.examples import Labeller
from mmagent.methods.speculation.calibration.findings import Findings
from mmagent.methods.speculation.calibration.items import Items
from mmagent.methods.speculation.calibration.probe import Probe, Prober
from mmagent.methods.speculation.choose import PairChoice
from mmagent.realx_bench.datasets import Dataset
from mmagent.realx_bench.datasets.loaded import LoadedDataset
from mmagent.realx_bench.loading import LazyPolicy, default_concurrency
from mmagent.realx_bench.records import Record
from mmagent.realx_bench.run import Run
from mmagent.realx_bench.runner import evaluate
from mmagent.scoring import Scorer
from mmagent.settings import SECOND_MODEL, Settings, flag_of, options_in
from mmagent.stop import Stop
from mmagent.tools.base import close_tools
from mmagent.tools.registry import make_tools, only_trained
from mmagent.types import Progress, Task
from mmagent.utils.files import MAX_CONFIG_BYTES, check_writable, read_bytes, write_json
from mmagent.utils.folders import locked, read_marker

log = logging.getLogger(__name__)

LARGE_RUN = "large"
TIMED_ITEMS = 20
ACCEPT_ALL = -1000.0


def calibrate(
    settings: Settings,
    dataset: Dataset,
    out: Path,
    *,
    rejection: float | None = None,
    limit: int | None = None,
    scorer: Scorer | None = None,
    concurrency: int | None = None,
    timed_items: int = TIMED_ITEMS,
    progress: Progress | None = None,
    stop: Stop | None = None,
) -> Findings:
    """Write thresholds to `out` that keep the large model's accuracy, and try them.

    With `rejection`, they reject that share of the drafts instead, and are not tried.
    """
    if rejection is not None and not 0 <= rejection <= 1:
        raise InputError(f"--reject: must be between 0 and 1, not {rejection}")
    if names := settings.changed(options_in(SECOND_MODEL) - vars(Speculation()).keys()):
        raise InputError(f"calibrate measures a model and its drafter alone; leave out {flag_of(names[0])}")
    settings = replace(settings, index=settings.index or dataset.index)
    pair = _choose_pair(settings)
    _check_folder(out)
    work = Calibration(
        pair, settings, dataset, out, limit, scorer or Scorer(), concurrency, progress, Stop(parent=stop)
    )
    findings = work.findings(rejection)
    _save(findings, pair, out)  # they stand, even if a model goes down in the trial
    if timed_items and rejection is None:
        findings = work.tried(findings, timed_items)
        _save(findings, pair, out)
    return findings


def _save(findings: Findings, pair: PairChoice, out: Path) -> None:
    record = {
        "format": thresholds.FORMAT,
        "pairing": asdict(pair.pairing),
        "thresholds": {name: method.threshold for name, method in findings.methods.items()},
        "data": asdict(Run.open(out / LARGE_RUN).manifest.data),
        "findings": asdict(findings),
        "warnings": findings.warnings,
    }
    write_json(out / thresholds.FILE_NAME, record)


def _choose_pair(settings: Settings) -> PairChoice:
    """Each trial chooses anew, since an endpoint's choice holds one policy, which the stage before closed."""
    if not (drafter := choose_partner(settings, "draft")):
        raise InputError("name the drafter, with --draft-model, --draft-adapter or --draft-base-url")
    large = choose_model(settings)
    return PairChoice(large, drafter[0], large.profile(settings), drafter[1])


def _check_folder(out: Path) -> None:
    check_writable(out, "--out")
    if (out / thresholds.FILE_NAME).is_file() or not (out / LARGE_RUN).exists():
        read_marker(out / thresholds.FILE_NAME, thresholds.FORMAT, "a calibration")


@dataclass(frozen=True)
class Calibration:
    pair: PairChoice
    settings: Settings
    dataset: Dataset
    out: Path
    limit: int | None
    scorer: Scorer
    concurrency: int | None
    progress: Progress | None
    stop: Stop

    def findings(self, rejection: float | None) -> Findings:
        with ExitStack() as models:
            large, small = (_loaded_once(each, models) for each in (self.pair.large, self.pair.small))
            pair = replace(self.pair, large=large, small=small)
            alone = self._agent(large, models)
            concurrency = self.concurrency or default_concurrency(alone)
            own = self._run("The large model alone", alone, self.out / LARGE_RUN, concurrency)
            _check_scored(own)
            dualspec = pair.dualspec(self.settings, ACCEPT_ALL)
            drafting = self._agent(
                pair.following("dualspec", self.settings, ACCEPT_ALL, survives_outages=False), models
            )
            drafted = self._run("With drafts", drafting, self._trial / "drafted", concurrency)
            labeller = Labeller((own, drafted), pair.small_profile, dualspec.answers)
            items = Items(own, drafted, self.dataset, self.scorer, labeller)
            prober = cache(lambda: Prober(pair.load(dualspec, large.fingerprint), dualspec, self.stop))
            with locked(self.out):
                return Findings.of(self._probes(items, prober, concurrency), rejection)

    def tried(self, findings: Findings, items: int) -> Findings:
        """Time each method that accepts any draft. Run DualSpec too, whose curve is only an estimate."""
        methods, alone = dict(findings.methods), cache(partial(self._seconds, "large", None, items))
        for name, method in findings.methods.items():
            if method.chosen and method.chosen.accepted:
                threshold = method.chosen.threshold
                if name == "dualspec":
                    method = method.measured(self._right_with_dualspec(threshold), findings.least_right)
                speedup = alone() / self._seconds(name, threshold, items)
                methods[name] = replace(method, speedup=speedup)
        return replace(findings, methods=methods)

    @property
    def _trial(self) -> Path:
        """The folder for all that depends on the drafter."""
        options, run = Speculation.of(self.settings), Run.open(self.out / LARGE_RUN)
        setup = [asdict(self.pair.pairing), options.long_thought, options.draft_answers]
        return self.out / f"trial-{_digest([*setup, run.manifest.essentials()])}"

    def _agent(self, choice: ModelChoice, stack: ExitStack, **changes: Any) -> Agent:
        settings = replace(self.settings, **changes)
        tools = only_trained(make_tools(settings), settings, self.pair.large_profile.tools)
        stack.callback(close_tools, tools)
        return Agent(LazyPolicy(choice), tools, self.pair.large_profile, settings)

    def _run(
        self, stage: str, agent: Agent, folder: Path, concurrency: int, sample: Dataset | None = None
    ) -> Run:
        run = evaluate(
            agent,
            sample or self.dataset,
            folder,
            scorer=self.scorer,
            limit=self.limit,
            retry_failed=True,
            concurrency=concurrency,
            progress=lambda _, done, total: self.progress and self.progress(stage, done, total),
            stop=self.stop,
        )
        self.stop.check()
        if run is None or not run.complete:
            raise MMAgentError(f"the stage '{stage}' is unfinished. Run the same command again.")
        return run

    def _right_with_dualspec(self, threshold: float) -> int:
        """Count the tasks that it gets right, of those that the thresholds were set on."""
        choice = _choose_pair(self.settings).following(
            "dualspec", self.settings, threshold, survives_outages=False
        )
        folder = self._trial / f"dualspec-{_digest(threshold)}"
        with ExitStack() as stack:
            agent = self._agent(choice, stack)
            stack.callback(agent.policy.close)
            run = self._run("Trying DualSpec", agent, folder, self.concurrency or default_concurrency(agent))
        used = self._used_positions()
        return sum(
            record.correct for record in _without_errors([each for each in run if each.position in used])
        )

    def _used_positions(self) -> list[int]:
        runs = zip(Run.open(self.out / LARGE_RUN), Run.open(self._trial / "drafted"), strict=True)
        return [own.position for own, drafted in runs if not (own.error or drafted.error)]

    def _seconds(self, name: str, threshold: float | None, items: int) -> float:
        """Time a sample of the tasks singly, after one that warms up.

        Nothing is kept, since a time is of its moment. The models load afresh and searches are not cached,
        as for a question that is new.
        """
        pair, positions = _choose_pair(self.settings), self._used_positions()
        sample = _sample(self.dataset, Random(0).sample(positions, min(items + 1, len(positions))))
        choice = (
            pair.large
            if threshold is None
            else pair.following(name, self.settings, threshold, survives_outages=False)
        )
        with TemporaryDirectory() as scratch, ExitStack() as stack:
            agent = self._agent(choice, stack, **{} if self.settings.replay else {"cache": Path(scratch)})
            stack.callback(agent.policy.close)
            run = self._run(f"Timing {name}", agent, Path(scratch, "run"), 1, sample)
            seconds = [record.usage.seconds for record in _without_errors(list(run))]
        return sum(seconds[1:] or seconds)

    def _probes(self, items: Items, prober: Callable[[], Prober], concurrency: int) -> list[Probe]:
        folder = self._trial / "probes"
        probes = {at: _saved(folder / f"{at}.json") for at in items.positions}
        if missing := [at for at, probe in probes.items() if probe is None]:
            made = self._probe_all(items, prober(), folder, missing, concurrency)
            probes.update(zip(missing, made, strict=True))
        return list(filter(None, probes.values()))

    def _probe_all(
        self, items: Items, prober: Prober, folder: Path, positions: Sequence[int], threads: int
    ) -> list[Probe]:
        def unless_stopped(position: int) -> Probe:
            self.stop.check()
            return items.probe(position, prober, folder)

        results: list[Probe] = []
        with ThreadPoolExecutor(threads, "mmagent-calibrate") as pool:
            try:
                for result in pool.map(unless_stopped, positions):
                    results.append(result)
                    if self.progress:
                        self.progress("Probing", len(results), len(positions))
            except BaseException:
                self.stop.cancel()  # the others need not finish
                raise
        return results


def _check_scored(run: Run) -> None:
    """With nothing right, any draft at all would keep the accuracy."""
    if undecided := sum(record.undecided for record in run):
        log.warning("%d of the large model's answers count as wrong for want of a judge.", undecided)
    if not any(record.correct or record.error for record in run):
        raise InputError(
            f"the large model got no task right, so there is no accuracy to keep. See {run.folder}. "
            "If the references are sentences, pass --judge-model."
        )


def _sample(dataset: Dataset, positions: Collection[int]) -> Dataset:
    def load() -> Iterator[Task]:
        rows = enumerate(islice(dataset.rows(), max(positions) + 1))
        return (row for at, row in rows if at in positions and isinstance(row, Task))

    return LoadedDataset(dataset.name, dataset.kind, load)


def _without_errors(records: list[Record]) -> list[Record]:
    if failed := next((record for record in records if record.error), None):
        cause = failed.cause or failed.explanation
        raise MMAgentError(f"the thresholds are saved, but trying them failed: {cause}")
    return records


def _loaded_once(choice: ModelChoice, stack: ExitStack) -> ModelChoice:
    return replace(choice, load=cache(lambda: stack.enter_context(closing(choice.load()))))


def _digest(setup: object) -> str:
    return hashlib.sha256(json.dumps(setup).encode()).hexdigest()[:12]


def _saved(file: Path) -> Probe | None:
    with suppress(InputError, ValidationError):
        return TypeAdapter(Probe).validate_json(read_bytes(file, MAX_CONFIG_BYTES))
    return None
