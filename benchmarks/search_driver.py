"""How busy the driver keeps its slots, on a simulated SageMaker and clock.

STRATEGY=random leaves out the model's proposals, which take most of the real time.
"""

import logging
import os
import sys
import time
from pathlib import Path
from random import Random

from measure import Figure, report

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from kfp_sagemaker.operations.search import OPERATION
from kfp_sagemaker.step.execute import execute
from support.simulated import Behaviour, World

TRIALS, SLOTS, CALLS_PER_SECOND = 1000, 100, 5
INPUTS = {
    "study": f"""
        strategy: {os.environ.get("STRATEGY", "bayes")}
        max_trials: 1000
        parallel: 100
        objective: {{metric: loss, direction: minimize}}
        space: {{x: {{type: float, low: 0, high: 1}}, y: {{type: int, low: 1, high: 100}}}}
    """,
    "image": "trainer",
    "role": "arn:aws:iam::123456789012:role/trainer",
    "model_artifact_path": "s3://bucket/search",
}


class StrictWorld(World):
    """Counts S3 and Logs calls against the one rate limit too, which AWS does not."""

    def handle(self, connection, service, method, **request):
        return super().handle(connection, "sagemaker", method, **request)


def measure(name: str, shortest: float, longest: float) -> list[Figure]:
    def behave(request: dict) -> Behaviour:
        loss = abs(float(request["HyperParameters"]["x"]) - 0.3)
        seconds = Random(request["TrainingJobName"][-3:]).uniform(shortest, longest)
        return Behaviour(seconds, metrics={"loss": loss}, lines=[f"loss={loss}"])

    world = StrictWorld(behave, calls_per_second=CALLS_PER_SECOND)
    started, cpu = world.clock.now(), time.process_time()
    execute(OPERATION, INPUTS, world.connect())
    elapsed, cpu = world.clock.now() - started, time.process_time() - cpu
    busy = sum(job.end - job.created for job in world.jobs.values()) / (SLOTS * elapsed)
    return [
        Figure(f"{name}: jobs created", str(len(world.jobs)), str(TRIALS), len(world.jobs) == TRIALS),
        Figure(f"{name}: slots busy, start to finish", f"{busy:.1%}", "at least 90%", busy >= 0.9),
        Figure(f"{name}: calls a second, throttled ones included", f"{world.calls.total() / elapsed:.1f}"),
        Figure(f"{name}: CPU per trial, the simulation included", f"{1000 * cpu / TRIALS:.0f} ms"),
    ]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    figures = measure("10-minute jobs", 600, 600) + measure("jobs of 9 to 11 minutes", 540, 660)
    report(f"Search driver: {TRIALS:,} trials, {SLOTS} at a time, {CALLS_PER_SECOND} calls a second", figures)
