"""Run the large model alone and with drafts, set the thresholds, and time each method. Each stage resumes."""

import hashlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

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
from mmagent.policy import ContextFullError
from mmagent.realx_bench.datasets import Dataset
from mmagent.realx_bench.loading import LazyPolicy, default_concurrency
from mmagent.realx_bench.run import Run
from mmagent.realx_bench.runner import evaluate
from mmagent.scoring import Scorer
from mmagent.settings import SECOND_MODEL, Settings, flag_of, options_in
from mmagent.stop import Stop
from mmagent.tools.base import close_tools
from mmagent.tools.registry import make_tools, only_trained
from mmagent.types import Progress
from mmagent.utils.files import MAX_CONFIG_BYTES, check_writable, read_bytes, write_json
from mmagent.utils.folders import locked, read_marker

T = TypeVar("T")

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
    """Write thresholds to `out` that keep the large model's accuracy, or reject the share `rejection`."""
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
    if timed_items:
        findings = work.timed(findings, timed_items)
    record = {
        "format": thresholds.FORMAT,
        "pairing": asdict(pair.pairing),
        "thresholds": {name: method.threshold for name, method in findings.methods.items()},
        "data": asdict(Run.open(out / LARGE_RUN).manifest.data),
        "findings": asdict(findings),
        "warnings": findings.warnings,
    }
    write_json(out / thresholds.FILE_NAME, record)
    return findings


def _choose_pair(settings: Settings) -> PairChoice:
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
            own = self._run("The large model alone", alone, self.out / LARGE_RUN, self.limit, concurrency)
            # An outage would otherwise pass for a drafter that never helps.
            dualspec = replace(pair.dualspec(self.settings, ACCEPT_ALL), survives=(ContextFullError,))
            drafting = self._agent(pair.using(dualspec, mode="dualspec", threshold=ACCEPT_ALL), models)
            drafted = self._run("With drafts", drafting, self._trial / "drafted", self.limit, concurrency)
            labeller = Labeller((own, drafted), pair.small_profile, dualspec.answers)
            items = Items(own, drafted, self.dataset, self.scorer, labeller)
            prober = cache(lambda: Prober(pair.load(dualspec, large.fingerprint), dualspec, self.stop))
            with locked(self.out):
                findings = Findings.of(self._probes(items, prober, concurrency), rejection)
                if not findings.verifier_is_weak:
                    return findings
                lessons = self._trial / "lessons"
                teach = partial(items.teach, profile=pair.large_profile, folder=lessons)
                self._each("Writing lessons", teach, items.positions, concurrency)
                return replace(findings, lessons=lessons.relative_to(self.out).as_posix())

    def timed(self, findings: Findings, items: int) -> Findings:
        """Add the speed-up of each method that accepts any draft."""
        methods = dict(findings.methods)
        for name, method in findings.methods.items():
            if method.chosen and method.chosen.accepted:
                alone = self._seconds("large", choose_model(self.settings), items)
                choice = _choose_pair(self.settings).following(name, self.settings, method.chosen.threshold)
                paired = self._seconds(name, choice, items)
                # The first item also pays for warming up.
                both = sorted(alone.keys() & paired.keys())
                both = both[1:] or both
                if seconds := sum(paired[at] for at in both):
                    methods[name] = replace(method, speedup=sum(alone[at] for at in both) / seconds)
        return replace(findings, methods=methods)

    @property
    def _trial(self) -> Path:
        """The folder for all that depends on the drafter."""
        options, run = Speculation.of(self.settings), Run.open(self.out / LARGE_RUN)
        setup = [asdict(self.pair.pairing), options.long_thought, options.draft_answers]
        return self.out / f"trial-{_digest([*setup, run.manifest.essentials()])}"

    def _agent(self, choice: ModelChoice, stack: ExitStack) -> Agent:
        tools = only_trained(make_tools(self.settings), self.settings, self.pair.large_profile.tools)
        stack.callback(close_tools, tools)
        return Agent(LazyPolicy(choice), tools, self.pair.large_profile, self.settings)

    def _run(self, stage: str, agent: Agent, folder: Path, limit: int | None, concurrency: int) -> Run:
        run = evaluate(
            agent,
            self.dataset,
            folder,
            scorer=self.scorer,
            limit=limit,
            retry_failed=True,
            concurrency=concurrency,
            progress=lambda _, done, total: self.progress and self.progress(stage, done, total),
            stop=self.stop,
        )
        self.stop.check()
        if run is None or not run.complete:
            raise MMAgentError(f"the run in {folder} is unfinished. Run the same command again to resume.")
        return run

    def _seconds(self, name: str, choice: ModelChoice, items: int) -> dict[int, float]:
        """Time the first items singly. The models load afresh, so that no image is already encoded."""
        folder = self._trial / f"timed-{name}-{_digest(choice.fingerprint)}"
        with ExitStack() as stack:
            agent = self._agent(choice, stack)
            stack.callback(agent.policy.close)
            run = self._run(f"Timing {name}", agent, folder, min(items + 1, self.limit or items + 1), 1)
        return {record.position: record.usage.seconds for record in run if not record.error}

    def _probes(self, items: Items, prober: Callable[[], Prober], concurrency: int) -> list[Probe]:
        folder = self._trial / "probes"
        probes = {at: _saved(folder / f"{at}.json") for at in items.positions}
        if missing := [at for at, probe in probes.items() if probe is None]:
            loaded = prober()
            made = self._each("Probing", lambda at: items.probe(at, loaded, folder), missing, concurrency)
            probes.update(zip(missing, made, strict=True))
        return list(filter(None, probes.values()))

    def _each(self, stage: str, work: Callable[[int], T], positions: Sequence[int], threads: int) -> list[T]:
        def unless_stopped(position: int) -> T:
            self.stop.check()
            return work(position)

        results: list[T] = []
        with ThreadPoolExecutor(threads, "mmagent-calibrate") as pool:
            try:
                for result in pool.map(unless_stopped, positions):
                    results.append(result)
                    if self.progress:
                        self.progress(stage, len(results), len(positions))
            except BaseException:
                self.stop.cancel()  # the others need not finish
                raise
        return results


def _loaded_once(choice: ModelChoice, stack: ExitStack) -> ModelChoice:
    return replace(choice, load=cache(lambda: stack.enter_context(closing(choice.load()))))


def _digest(setup: object) -> str:
    return hashlib.sha256(json.dumps(setup).encode()).hexdigest()[:12]


def _saved(file: Path) -> Probe | None:
    with suppress(InputError, ValidationError):
        return TypeAdapter(Probe).validate_json(read_bytes(file, MAX_CONFIG_BYTES))
    return None
