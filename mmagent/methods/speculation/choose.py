"""Put a drafter beside the model, as the settings ask, without loading either."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from mmagent.backends.choose import ModelChoice, choose_partner
from mmagent.errors import InputError
from mmagent.methods.speculation import Speculation
from mmagent.methods.speculation.dualspec import DualSpec
from mmagent.methods.speculation.gate import Gate
from mmagent.methods.speculation.guess import Guess
from mmagent.methods.speculation.pair import PairedPolicy, Strategy
from mmagent.methods.speculation.thresholds import CalibratedPair, read_threshold
from mmagent.methods.speculation.verifier import Verifier
from mmagent.prompting.profile import Profile
from mmagent.settings import Settings, flag_of

DEFAULT_THRESHOLDS = {"dualspec": 0.0, "gate": 0.9}

_NEED_A_DRAFTER = ("speculate", "calibration", "draft_threshold", "draft_profile", "draft_answers")


@dataclass(frozen=True)
class PairChoice:
    large: ModelChoice
    small: ModelChoice
    large_profile: Profile
    small_profile: Profile

    def __post_init__(self) -> None:
        small, large = _box_units(self.small_profile), _box_units(self.large_profile)
        if small != large:
            raise InputError(
                f"the drafter's boxes are {small} and the large model's are {large}, so a drafted crop would "
                "cut the wrong place. Choose models of one family, or a --draft-profile that agrees."
            )

    @property
    def pairing(self) -> CalibratedPair:
        return CalibratedPair.of(
            self.large.fingerprint, self.small.fingerprint, self.large_profile, self.small_profile
        )

    def dualspec(self, settings: Settings, threshold: float) -> DualSpec:
        can_prefill = self.large.fingerprint["backend"] == "local"
        verifier = Verifier(can_prefill, json.loads(settings.extra_body or "{}"))
        options = Speculation.of(settings)
        return DualSpec(verifier, threshold, options.long_thought, options.draft_answers)

    def following(
        self, mode: str, settings: Settings, threshold: float, survives_outages: bool = True
    ) -> ModelChoice:
        """Return the pair as one model that follows the gate or DualSpec."""
        if mode == "gate":
            return self.using(Gate(threshold, survives_outages), mode=mode, threshold=threshold)
        strategy = replace(self.dualspec(settings, threshold), survives_outages=survives_outages)
        options = {"long_thought": strategy.long_thought, "answers": strategy.answers}
        if self.small_profile.tiling == "crops":  # see `too_costly`
            options["drafts_after_tiles"] = False
        return self.using(strategy, mode=mode, threshold=threshold, **options)

    def using(self, strategy: Strategy, **described: Any) -> ModelChoice:
        """Return the pair as one model that follows `strategy`. `described` goes into its fingerprint."""
        speculation = {**described, "drafter": self.small.fingerprint, "prompts": self.pairing.prompts}
        fingerprint = {**self.large.fingerprint, "speculation": speculation}
        return replace(self.large, fingerprint=fingerprint, load=lambda: self.load(strategy, fingerprint))

    def load(self, strategy: Strategy, fingerprint: Mapping[str, Any]) -> PairedPolicy:
        large = self.large.load()
        small = large if self.small.fingerprint == self.large.fingerprint else self.small.load()
        return PairedPolicy(large, small, self.large_profile, self.small_profile, strategy, fingerprint)


def with_drafter(
    large: ModelChoice, settings: Settings, drafter: tuple[ModelChoice, Profile] | None = None
) -> ModelChoice:
    """Pair `large` with `drafter`, or with the one that the settings name. With neither, return it."""
    drafter = drafter or choose_partner(settings, "draft")
    if drafter is None:
        if flags := [flag_of(name) for name in settings.changed(_NEED_A_DRAFTER)]:
            raise InputError(f"{flags[0]} needs --draft-model, --draft-adapter or --draft-base-url")
        return large
    pair = PairChoice(large, drafter[0], large.profile(settings), drafter[1])
    options = Speculation.of(settings)
    mode = options.speculate or "dualspec"
    if mode == "guess":
        return pair.using(Guess(), mode=mode)
    return pair.following(mode, settings, _threshold(options, mode, pair.pairing))


def _threshold(options: Speculation, mode: str, pairing: CalibratedPair) -> float:
    if options.draft_threshold is None:
        file = options.calibration
        return read_threshold(file, mode, pairing) if file else DEFAULT_THRESHOLDS[mode]
    if mode == "gate" and not 0 <= options.draft_threshold <= 1:
        raise InputError("--draft-threshold: the gate's is a probability, from 0 to 1")
    return options.draft_threshold


def _box_units(profile: Profile) -> str:
    if profile.coords != "pixel" and not profile.code_sees_view:
        return profile.coords
    views = f"{profile.min_pixels}-{profile.max_pixels} pixels in steps of {profile.patch}"
    return f"{profile.coords} (in views of {views})"
