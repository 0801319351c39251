"""Seeded schedules of faults, on a simulated SageMaker and clock.

Usage: fault_schedules.py [SEEDS_PER_SCENE [WORD ...]]. Words choose the scenes whose names have one.
"""

import contextlib
import io
import itertools
import logging
import sys
from collections import Counter
from pathlib import Path

from measure import Figure, report

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.capacity_schedules import CAPACITY_SCHEDULES
from support.component_schedules import COMPONENT_SCHEDULES, STEPS, fault_at_each_call
from support.fault_schedules import SCHEDULES
from support.release_schedules import RELEASE_SCHEDULES

SEEDS_PER_SCENE = 2500
SCENES = SCHEDULES | RELEASE_SCHEDULES | COMPONENT_SCHEDULES | CAPACITY_SCHEDULES
EACH_CALL = "a fault at each call of a base, an adapter and a deletion"


def measure(scene: str, seeds: range) -> Figure:
    tally, broken = Counter[str](), 0
    for seed in seeds:
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                tally += SCENES[scene](seed)
        except Exception as error:
            broken += 1
            print(f"{scene}, seed {seed}: {error!r}", file=sys.stderr)
    counts = ", ".join(f"{count:,} {name}" for name, count in sorted(tally.items()))
    return Figure(scene, f"{broken} of {len(seeds):,} broke a rule, with {counts}", "none", not broken)


def measure_each_call() -> Figure:
    calls = broken = 0
    for step, fault in itertools.product(STEPS, ("kill_before", "kill_after", "lost_reply")):
        try:
            calls += fault_at_each_call(step, fault)
        except Exception as error:
            broken += 1
            print(f"{step}: {error!r}", file=sys.stderr)
    return Figure(EACH_CALL, f"{broken} steps ended otherwise, with {calls:,} faults", "none", not broken)


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else SEEDS_PER_SCENE)
    chosen = [scene for scene in (*SCENES, EACH_CALL) if any(word in scene for word in sys.argv[2:] or [""])]
    figures = [measure_each_call() if scene == EACH_CALL else measure(scene, seeds) for scene in chosen]
    report("Fault schedules", figures)
