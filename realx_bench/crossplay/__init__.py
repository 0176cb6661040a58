"""Cross-play: every pairing of some players in two roles, to learn which of them work together."""

from mmagent.realx_bench.crossplay.cat_and_dog import cross_cat_and_dog
from mmagent.realx_bench.crossplay.pipelines import cross_pipeline
from mmagent.realx_bench.crossplay.players import Player, open_players
from mmagent.realx_bench.crossplay.results import Results

__all__ = ["Player", "Results", "cross_cat_and_dog", "cross_pipeline", "open_players"]
