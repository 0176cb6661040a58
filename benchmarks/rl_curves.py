"""The curves of the two RL runs of `mmagent train pipeline ablation`, in one picture."""

import argparse
import json
from pathlib import Path

from mmagent.training.folder import LOG
from mmagent.training.rl.curves import draw_curves

RUNS = {"Cold start + RL": "rl", "RL without a cold start": "rl-alone"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    logs = {label: json.loads((options.folder / name / LOG).read_text()) for label, name in RUNS.items()}
    draw_curves({label: log["history"] for label, log in logs.items()}, options.picture)
